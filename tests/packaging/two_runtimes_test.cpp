// halmoe beside another Halide library. The build links this in both orders.

#include <gtest/gtest.h>
#include <halmoe/halmoe.h>
#include <halmoe/kernels/halmoe_gather_f32.h>

#include <atomic>
#include <numeric>

#include "neighbour.h"
#include "tests/packaging/halide_view.h"

namespace halmoe::test {
namespace {

constexpr int kRows = 1024;
constexpr int kWidth = 512;

std::atomic<int> their_loops;
std::atomic<int> their_errors;

class TwoRuntimes : public testing::Test {
 protected:
  void SetUp() override {
    their_loops = their_errors = 0;
    halide_set_error_handler([](void*, const char*) { ++their_errors; });
    halide_set_custom_do_par_for(
        [](void* user, halide_task_t task, int first, int count, std::uint8_t* closure) {
          ++their_loops;
          return halide_default_do_par_for(user, task, first, count, closure);
        });
    std::iota(rows.begin(), rows.end(), 0.0f);
    std::iota(order.begin(), order.end(), 0);
  }

  int our_loops = 0;
  Context context{{.num_threads = 2, .parallel_for = [this](int count, const auto& task) {
                     ++our_loops;
                     for (int i = 0; i < count; ++i) task(i);
                   }}};
  std::vector<float> rows = std::vector<float>(std::size_t{kRows} * kWidth);
  std::vector<float> gathered = rows;
  std::vector<std::int32_t> order = std::vector<std::int32_t>(kRows);
  Tensor x{rows.data(), DType::f32, {kRows, kWidth}};
  Tensor out{gathered.data(), DType::f32, {kRows, kWidth}};
  Tensor indices{order.data(), DType::i32, {kRows}};
};

TEST_F(TwoRuntimes, EachRunsOnItsOwnThreads) {
  gather(context, x, {indices, 1}, out);
  EXPECT_TRUE(gathered == rows);
  EXPECT_GT(std::exchange(our_loops, 0), 0);
  EXPECT_EQ(their_loops, 0);

  EXPECT_EQ(neighbour(3, HalideView(indices)), 0);
  EXPECT_EQ(order[5], 15);
  EXPECT_EQ(their_loops, 1);
  EXPECT_EQ(our_loops, 0);
}

TEST_F(TwoRuntimes, EachReportsItsOwnErrors) {
  order[7] = kRows;
  EXPECT_THROW(gather(context, x, {indices, 1}, out), Error);
  EXPECT_EQ(their_errors, 0);
  EXPECT_NE(neighbour(11, HalideView(indices)), 0);
  EXPECT_EQ(their_errors, 1);
}

TEST_F(TwoRuntimes, PublicKernelsRunOnTheirRuntime) {
  const float one = 1;
  HalideView weights({&one, DType::f32, {kRows}, {0}});
  EXPECT_EQ(halmoe_gather_f32(HalideView(x), HalideView(indices), weights, 1, HalideView(out)), 0);
  EXPECT_TRUE(gathered == rows);
  EXPECT_EQ(their_loops, 1);
  EXPECT_NE(halmoe_gather_f32(HalideView(x), HalideView(indices), weights, 2, HalideView(out)), 0);
  EXPECT_EQ(their_errors, 1);
}

}  // namespace
}  // namespace halmoe::test
