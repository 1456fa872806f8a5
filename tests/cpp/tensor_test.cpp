#include <set>

#include "tests/cpp/support.h"

namespace halmoe::test {
namespace {

/// DLPack's layout, as a caller's own header would declare it.
struct DLTensor {
  void* data;
  struct {
    int device_type;
    int device_id;
  } device;
  int ndim;
  struct {
    std::uint8_t code;
    std::uint8_t bits;
    std::uint16_t lanes;
  } dtype;
  int64_t* shape;
  int64_t* strides;
  std::uint64_t byte_offset;
};

void copy_rows(const ConstTensor& x, const Tensor& out) {
  static Context context({.num_threads = 1});
  gather(context, x, {Array(i32, {3}, {0, 1, 2}), 1}, out);
}

TEST(Tensor, ConvertsFromDLTensor) {
  std::array<std::uint16_t, 7> data{};
  std::array<int64_t, 2> shape{2, 3};
  DLTensor given{data.data(), {1, 0}, 2, {4, 16, 1}, shape.data(), nullptr, 2};
  const ConstTensor view = given;
  EXPECT_EQ(view.data(), &data[1]);
  EXPECT_EQ(view.dtype(), bf16);
  EXPECT_EQ(view.strides(), (Dims{3, 1}));
  given.dtype.lanes = 4;
  EXPECT_TRUE(fails(ErrorKind::type, "4 lanes", [&] { return Tensor(given); }));
}

TEST(Tensor, RefusesUnsoundViews) {
  const Array out(f32, {3, 2});
  const std::array<float, 7> data{};
  const auto refuses = [&](const char* text, const ConstTensor& x) {
    return fails(ErrorKind::value, text, [&] { copy_rows(x, out); });
  };
  EXPECT_TRUE(refuses("no data", {nullptr, f32, {3, 2}}));
  EXPECT_TRUE(
      refuses("not aligned", {reinterpret_cast<const char*>(data.data()) + 1, f32, {3, 2}}));
  EXPECT_TRUE(refuses("each axis", {data.data(), f32, {3, -2}}));
  EXPECT_TRUE(refuses("each axis", {data.data(), f32, {3, int64_t{1} << 31}}));
  EXPECT_TRUE(refuses("no memory can hold", {data.data(), f32, {3, 2}, {INT64_MIN, 1}}));
  EXPECT_TRUE(refuses("CUDA", {data.data(), f32, {3, 2}, {}, {DeviceType::cuda}}));
  EXPECT_TRUE(fails(ErrorKind::value, "more than 16", [] { return Dims(std::vector<int>(17)); }));
  EXPECT_TRUE(is_untouched(out));
}

TEST(Tensor, RefusesExactlyTheOutputsThatOverlap) {
  Random random(0);
  const Array storage = Array::filled(f32, {200}, 1);
  const auto draw = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  int refused = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Dims shape{3, draw(1, 4)};
    const Array x = storage.restrided(shape, {draw(-9, 9), draw(-9, 9)}, draw(90, 110));
    const Array out = storage.restrided(shape, {draw(-9, 9), draw(-9, 9)}, draw(90, 110));
    std::set<const void*> taken;
    for (int64_t i = 0; i < x.size(); ++i) taken.insert(reference::address_of(x, i));
    bool overlaps = false;
    for (int64_t i = 0; i < out.size(); ++i) {
      overlaps = !taken.insert(reference::address_of(out, i)).second || overlaps;
    }
    refused += overlaps ? 1 : 0;
    ASSERT_EQ(bool{fails(ErrorKind::value, "out overlaps", [&] { copy_rows(x, out); })}, overlaps)
        << shape << x.strides() << out.strides();
  }
  EXPECT_GT(refused, 500);
  EXPECT_LT(refused, 2500);
}

}  // namespace
}  // namespace halmoe::test
