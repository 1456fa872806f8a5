// The grouped matmul, and the kernels that run beside it on tiles in cache.

#include "bench/native/harness.h"
#include "kernels/activate.h"
#include "runtime/src/core/machine.h"
#include "runtime/src/cpu/matmul/weights/panels.h"

namespace halmoe::bench {
namespace {

using internal::Matrix;

/// Arguments: groups, rows in each, depth, columns, and whether the weights are stored [E, N, K].
void grouped(benchmark::State& state, DType dtype) {
  const int64_t groups = state.range(0);
  const int64_t rows = state.range(1);
  const int64_t depth = state.range(2);
  const int64_t columns = state.range(3);
  Random random(0);
  const Array x = Array::random(random, DType::f32, {groups * rows, depth});
  const Array w = state.range(4) != 0
                      ? Array::random(random, dtype, {groups, columns, depth}).transposed()
                      : Array::random(random, dtype, {groups, depth, columns});
  const Array offsets(DType::i32, {groups});
  for (int64_t e = 0; e < groups; ++e) offsets.set(e, static_cast<double>((e + 1) * rows));
  const Array out(DType::f32, grouped_mm_shape(x, w));
  const Work work{static_cast<double>(2 * out.size() * depth),
                  static_cast<double>(w.size() * size_of(dtype) + 4 * (x.size() + out.size()))};
  measure(state, work, [&] { grouped_mm(shared_context(), x, w, offsets, out); });
}

void at_matmul_shapes(benchmark::internal::Benchmark* registered) {
  registered->ArgNames({"E", "rows", "K", "N", "transposed"})
      ->ArgsProduct({{128}, {1, 4, 32}, {2048}, {768}, {0, 1}})
      ->ArgsProduct({{1}, {2048}, {2048}, {2048}, {0, 1}})
      ->Apply(in_wall_milliseconds);
}

void pack_tile(benchmark::State& state, DType dtype) {
  constexpr int64_t kDepth = 512;
  constexpr int64_t kColumns = 64;
  Random random(0);
  const Array w = state.range(0) != 0
                      ? Array::random(random, dtype, {kColumns, kDepth}).transposed()
                      : Array::random(random, dtype, {kDepth, kColumns});
  const Array memory(dtype, w.shape());
  const internal::Executor one_core(internal::choose_isa(shared_context().isa()).features);
  const internal::cpu::Panels panels(one_core.features(), Matrix::of(memory).data, dtype, kDepth,
                                     kColumns);
  measure(state, {.bytes = 2.0 * kDepth * kColumns * size_of(dtype)},
          [&] { panels.pack(one_core, Matrix::of(w)); });
}

void activate_tile(benchmark::State& state) {
  Random random(0);
  const Array gate = Array::random(random, DType::f32, {32, 256}, 4);
  const Array up = Array::random(random, DType::f32, gate.shape());
  const Array out(DType::f32, gate.shape());
  const internal::Executor one_core(internal::choose_isa(shared_context().isa()).features);
  measure(state, {.bytes = 12.0 * static_cast<double>(out.size())}, [&] {
    launch(one_core, internal::kernels::activate(one_core.features()), Matrix::of(gate).buffer(),
           Matrix::of(up).buffer(), static_cast<int>(state.range(0)), 1.702f, 7.0f,
           Matrix::of(out).buffer());
  });
}

BENCHMARK_CAPTURE(grouped, float32, DType::f32)
    ->Name("grouped_mm/float32")
    ->Apply(at_matmul_shapes);
BENCHMARK_CAPTURE(grouped, bfloat16, DType::bf16)
    ->Name("grouped_mm/bfloat16")
    ->Apply(at_matmul_shapes);
BENCHMARK_CAPTURE(pack_tile, float32, DType::f32)->ArgName("transposed")->DenseRange(0, 1);
BENCHMARK_CAPTURE(pack_tile, bfloat16, DType::bf16)->ArgName("transposed")->DenseRange(0, 1);
BENCHMARK(activate_tile)
    ->ArgName("activation")
    ->DenseRange(0, static_cast<int>(Activation::gpt_oss));

}  // namespace
}  // namespace halmoe::bench
