#include "tests/cpp/support.h"

namespace halmoe::test {
namespace {

using reference::values_of;

TEST(Plan, SortsPadsAndDrops) {
  Context context;
  const Array ids(i64, {3, 2}, {2, 0, 2, 2, -1, 0});
  const Plan plain = plan(context, ids, 3);
  EXPECT_EQ(values_of(plain.indices()), (Values{1, 5, 0, 2, 3, -1}));
  EXPECT_EQ(values_of(plain.offsets()), (Values{2, 2, 5}));
  const Plan padded = plan(context, ids, 3, {.pad_to = 2});
  EXPECT_EQ(values_of(padded.indices()), (Values{1, 5, 0, 2, 3, -1, -1, -1}));
  EXPECT_EQ(values_of(padded.offsets()), (Values{2, 2, 6}));
  const Plan binned = plan(context, ids, 3, {.capacity = 2});
  EXPECT_EQ(values_of(binned.indices()), (Values{1, 5, -1, -1, 0, 2}));
  EXPECT_EQ(values_of(binned.counts()), (Values{2, 0, 3}));
}

TEST(Plan, JudgesIdsAtTheirFullWidth) {
  Context context;
  EXPECT_EQ(values_of(plan(context, Array(u8, {1}, {200}), 300).counts())[200], 1);
  EXPECT_EQ(values_of(plan(context, Array(u8, {1}, {255}), 300).counts())[255], 1);
  EXPECT_EQ(values_of(plan(context, Array(u16, {1}, {40000}), 70000).counts())[40000], 1);
  EXPECT_TRUE(fails(ErrorKind::index, "plan: expert_ids[0, 1] is 4294967296, but there are 2",
                    [&] { plan(context, Array(i64, {1, 2}, {0, 0x1p32}), 2); }));
  EXPECT_TRUE(fails(ErrorKind::index, "is 18446744073709551615",
                    [&] { plan(context, Array(u64, {1, 1}), 2); }));
  EXPECT_TRUE(fails(ErrorKind::index, "is -2", [&] { plan(context, Array(i8, {1}, {-2}), 2); }));
}

TEST(Plan, RefusesBadOptions) {
  Context context;
  const auto refuses = [&](const char* text, int64_t experts, const PlanOptions& options) {
    return fails(ErrorKind::value, text,
                 [&] { plan(context, Array::filled(i32, {2, 2}, 0), experts, options); });
  };
  EXPECT_TRUE(refuses("not both", 2, {.pad_to = 2, .capacity = 2}));
  EXPECT_TRUE(refuses("pad_to is 0", 2, {.pad_to = 0}));
  EXPECT_TRUE(refuses("capacity is -1", 2, {.capacity = -1}));
  EXPECT_TRUE(refuses("num_experts is -1", -1, {}));
  EXPECT_TRUE(refuses("routed rows is 4294967296", 4, {.capacity = 1 << 30}));
  EXPECT_TRUE(fails(ErrorKind::type, "is float32", [&] { plan(context, Array(f32, {1, 1}), 2); }));
}

}  // namespace
}  // namespace halmoe::test
