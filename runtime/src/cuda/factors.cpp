#include "runtime/src/cuda/factors.h"

#include "kernels/cuda_round_factor.h"
#include "kernels/cuda_widen_factor.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::internal::cuda {
namespace {

using layouts::cuda::kTileLanes;

/// The same factor on both sides of a copy.
struct Vectors {
  Buffer<5> floats;
  Buffer<4> words;
};

/// Nothing unless the kernels for vectors suit it. Where `is_paired`, the halves of the floats'
/// last axis take turns.
std::optional<Vectors> vectors_of(const ConstTensor& floats, const ConstTensor& dense,
                                  bool is_paired) {
  const Dims& shape = floats.shape();
  const Dims& steps = floats.strides();
  const int64_t width = shape[2];
  if (floats.dtype() != DType::f32 || dense.dtype() != DType::bf16 || width % kTileLanes != 0 ||
      element_count(shape) == 0 || !fits_kernel(element_count(shape)) ||
      !fits_kernel(width * steps[2]) || !fits_kernel(steps[1]) || !fits_kernel(steps[0])) {
    return {};
  }
  struct Outer {
    int64_t extent, float_stride, word_stride;
  };
  constexpr int64_t kWords = kTileLanes / 2;
  const Axis half{2, (is_paired ? width / 2 : 1) * steps[2]};
  const Axis word{kWords, (is_paired ? 1 : 2) * steps[2]};
  std::array<Outer, 3> outer{{{width / kTileLanes, kWords * word.stride, kWords},
                              {shape[1], steps[1], width / 2},
                              {shape[0], steps[0], shape[1] * width / 2}}};
  // Neighbouring threads take neighbouring floats, and neighbouring warps neighbouring vectors.
  const auto stride_of = [](const Outer& axis) {
    return axis.extent > 1 ? std::abs(axis.float_stride) : INT64_MAX;
  };
  Outer* nearest = &*std::ranges::min_element(outer, {}, stride_of);
  std::rotate(outer.data(), nearest, nearest + 1);
  const auto& [i, j, k] = outer;
  return Vectors{{floats.data(),
                  DType::f32,
                  {half,
                   word,
                   {i.extent, i.float_stride},
                   {j.extent, j.float_stride},
                   {k.extent, k.float_stride}}},
                 {dense.data(),
                  DType::u32,
                  {{kWords},
                   {i.extent, i.word_stride},
                   {j.extent, j.word_stride},
                   {k.extent, k.word_stride}}}};
}

bool try_rounding(const Queue& queue, const ConstTensor& floats, const ConstTensor& dense,
                  bool is_paired) {
  std::optional<Vectors> vectors = vectors_of(floats, dense, is_paired);
  if (vectors) queue.launch(kernels::cuda_round_factor(), vectors->floats, vectors->words);
  return vectors.has_value();
}

Stack addressable(const Queue& queue, const ConstTensor& factor) {
  const Stack stack = Stack::of(factor);
  stack.require_addressable(queue.check());
  return stack;
}

}  // namespace

Stack dense_factor(Queue& queue, const ConstTensor& factor, DType dtype) {
  if (factor.dtype() == dtype) return addressable(queue, as_dense(queue, factor, dtype));
  const Tensor copy = scratch_tensor(queue, dtype, factor.shape());
  if (!try_rounding(queue, factor, copy, false)) convert(queue, factor, copy);
  return addressable(queue, copy);
}

Stack paired_factor(Queue& queue, const ConstTensor& factor, DType dtype, Range columns,
                    int64_t width) {
  const int64_t half = width / 2;
  const Tensor pairs = scratch_tensor(queue, dtype, {factor.shape()[0], factor.shape()[1], width});
  const bool is_whole = columns.size() == width;
  if (!is_whole) fill_with_zeros(queue, pairs);
  if (half > 0 && !(is_whole && try_rounding(queue, factor, pairs, true))) {
    const Dims shape{factor.shape()[0], factor.shape()[1], columns.size() / half, half};
    const Dims& from = factor.strides();
    const Dims& to = pairs.strides();
    const auto* first =
        static_cast<const std::byte*>(pairs.data()) + columns.begin / half * size_of(dtype);
    convert(queue,
            {factor.data(), factor.dtype(), shape, {from[0], from[1], half * from[2], from[2]}},
            {first, dtype, shape, {to[0], to[1], 1, 2}});
  }
  return addressable(queue, pairs);
}

void write_factor(const Queue& queue, const ConstTensor& dense, const ConstTensor& out) {
  std::optional<Vectors> vectors = vectors_of(out, dense, false);
  if (!vectors) return convert(queue, dense, out);
  queue.launch(kernels::cuda_widen_factor(), vectors->words, vectors->floats);
}

}  // namespace halmoe::internal::cuda
