// What only C++ can reach on a device: the driver's allocator, a caller's stream, negative strides
// and the Context's options. tests/python has the operations' sizes and dtypes.

#include <thread>

#include "tests/cpp/card.h"
#include "tests/reference/layer.h"
#include "tests/reference/routing.h"

namespace halmoe::test {
namespace {

/// The same memory, read from the other end of one axis.
Tensor reversed(const Tensor& tensor, int axis) {
  Dims strides = tensor.strides();
  const int64_t last = (tensor.shape()[axis] - 1) * strides[axis] * size_of(tensor.dtype());
  strides[axis] = -strides[axis];
  return {static_cast<std::byte*>(tensor.data()) + last, tensor.dtype(), tensor.shape(), strides,
          tensor.device()};
}

TEST(WithoutCuda, ADeviceTensorGivesAnErrorAndTheNextCallWorks) {
  if (call_driver("cuInit", 0)) GTEST_SKIP() << "there is a CUDA device";
  Context context;
  const Array ids(i32, {2}, {1, 0});
  EXPECT_TRUE(fails(ErrorKind::device,
                    "plan: ", [&] { plan(context, {ids.data(), i32, {2}, {}, kDevice}, 2); }));
  EXPECT_EQ(reference::values_of(plan(context, ids, 2).indices()), (Values{1, 0}));
}

TEST(WithoutCuda, ArgumentsAreCheckedBeforeTheDeviceIsOpened) {
  Context context;
  const Array host = Array::filled(f32, {1, 2, 2}, 1);
  const Tensor w(host.data(), f32, {1, 2, 2}, {}, kDevice);
  const Tensor x(host.data(), f32, {2, 2}, {}, kDevice);
  EXPECT_TRUE(fails(ErrorKind::value, "w is on the CPU, but must be on CUDA device 0",
                    [&] { grouped_mm_shape(x, host); }));
  EXPECT_TRUE(fails(ErrorKind::value, "w is a list of matrices",
                    [&] { grouped_mm_shape(x, std::vector<ConstTensor>{x}); }));
  EXPECT_TRUE(fails(ErrorKind::value, "must be below 2^30", [&] {
    grouped_mm_shape({host.data(), f32, {2, 2}, {1 << 30, 1}, kDevice}, w);
  }));
}

TEST_F(Cuda, TheLayerRunsOnAThreadThatHasNoContext) {
  const Array x = Array::random(random, bf16, {5, 64});
  const Array ids = reference::random_expert_ids(random, 5, 2, 4);
  const Array weights = Array::random(random, f32, {5, 2});
  const Array gate_up = Array::random(random, bf16, {4, 48, 64}, 0.2);
  const Array down = Array::random(random, bf16, {4, 64, 24}, 0.2);
  const std::array given{upload(x), upload(ids), upload(weights), upload(gate_up), upload(down)};
  const Tensor out = upload(Array(bf16, x.shape()));
  const Tensor saved = upload(Array(f32, {10, 48}));
  std::thread([&] {
    moe(context, given[0], given[1], given[2], given[3], given[4], out, {.pre_activations = saved});
  }).join();
  EXPECT_TRUE(is_close(download(out), reference::moe(x, ids, weights, gate_up, down)));
  const Array expected(f32, saved.shape());
  moe(context, x, ids, weights, gate_up, down, Array(bf16, x.shape()),
      {.pre_activations = expected});
  EXPECT_TRUE(is_close(download(saved), expected));
}

TEST_F(Cuda, NegativeStrides) {
  const Array x = Array::random(random, f32, {6, 8});
  const Array w = Array::random(random, f32, {3, 8, 8});
  const Array ids(i64, {6}, {2, 0, 1, 1, 0, 2});
  const Array order(i64, {6}, {3, 0, 5, 1, 4, 2});
  const auto run = [&](const auto& place, int axis) {
    const Tensor rows = reversed(place(x), axis);
    std::array outs{place(Array(f32, {6, 6, 8})), place(Array(f32, {6, 8})),
                    place(Array(i32, {6, 2})), place(Array(f32, {6, 2}))};
    gather_mm(context, rows, reversed(place(w), axis), reversed(outs[0], axis),
              {.rhs_indices = reversed(place(ids), 0)});
    scatter(context, rows, {reversed(place(order), 0), 1}, reversed(outs[1], axis));
    route(context, rows, 2, reversed(outs[2], axis), reversed(outs[3], axis));
    return outs;
  };
  for (const int axis : {0, 1}) {
    const auto expected = run([](const Array& array) { return array; }, axis);
    const auto actual = run([&](const Array& array) { return upload(array); }, axis);
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(is_close(download(actual[i]), expected[i])) << i;
  }
}

TEST_F(Cuda, MemoryComesFromTheCallersAllocatorAndGoesBack) {
  int held = 0;
  bool is_full = false;
  context = Context({.cuda_allocator = {.allocate = [&](std::size_t bytes, std::size_t) -> void* {
                                          if (is_full) return nullptr;
                                          ++held;
                                          return allocate(bytes);
                                        },
                                        .deallocate = [&](void*, std::size_t) { --held; }}});
  const Tensor ids = upload(Array(i64, {3}, {1, -1, 0}));
  {
    const Plan sorted = plan(context, ids, 2);
    EXPECT_EQ(held, 1);
    EXPECT_EQ(sorted.indices().device(), kDevice);
    EXPECT_EQ(download(sorted.indices()).values(), (Values{2, 0, -1}));
  }
  EXPECT_EQ(held, 0);
  is_full = true;
  const Tensor out = upload(Array(f32, {3, 1}));
  EXPECT_TRUE(fails(ErrorKind::memory, "gather: ", [&] {
    gather(context, upload(Array::filled(f32, {3, 1}, 1)), {ids, 1}, out);
  }));
  EXPECT_TRUE(is_untouched(download(out)));
}

TEST_F(Cuda, TheCheckOptionReadsIndicesBack) {
  const Tensor ids = reversed(upload(Array(i16, {3}, {9, 1, 0})), 0);
  EXPECT_EQ(download(plan(context, ids, 2).counts()).values(), (Values{1, 1}));
  Context checking({.cuda_stream = stream, .check = true});
  EXPECT_TRUE(fails(ErrorKind::index, "expert_ids[2] is 9", [&] { plan(checking, ids, 2); }));
}

TEST_F(Cuda, CallsAreCapturedFromTheStreamThatIsSet) {
  const Array x = Array::random(random, f16, {4, 8});
  const Array order(i64, {8}, {3, 0, 5, 1, 4, 2, 7, 6});
  const std::array given{upload(x), upload(order), upload(Array(f16, {8, 8}))};
  Context unset;
  unset.set_cuda_stream(stream);
  void* graph = nullptr;
  void* runnable = nullptr;
  ASSERT_TRUE(call_driver("cuStreamBeginCapture_v2", stream, 0));
  gather(unset, given[0], {given[1], 2}, given[2]);
  ASSERT_TRUE(call_driver("cuStreamEndCapture", stream, &graph));
  EXPECT_TRUE(is_untouched(download(given[2])));
  ASSERT_TRUE(call_driver("cuGraphInstantiateWithFlags", &runnable, graph, 0ULL));
  ASSERT_TRUE(call_driver("cuGraphLaunch", runnable, stream));
  EXPECT_TRUE(is_close(download(given[2]), reference::gather(x, order, 2, {})));
  call_driver("cuGraphExecDestroy", runnable);
  call_driver("cuGraphDestroy", graph);
}

}  // namespace
}  // namespace halmoe::test
