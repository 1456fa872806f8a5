// What the CUDA generators share.
#pragma once

#include "generators/algorithms/floats.h"
#include "generators/support.h"
#include "layouts/cuda_sizes.h"

namespace halmoe::generators {

/// The elements that a thread moves at once.
inline int lanes_of(DType type, bool is_wide) {
  return is_wide ? layouts::cuda::kVectorBytes / size_of(type) : 1;
}

/// Widens an input whose float type is known only at run time, which spares a small input a launch
/// of its own. The first axis of `halves` is an element's two 16-bit halves, and has stride 0 for
/// half precision. Where `dtype` is kAbsent, every value is `otherwise`.
inline Func any_floats(const Func& halves, const Expr& dtype, float otherwise = 0) {
  const auto is = [&](DType type) { return dtype == static_cast<int>(type); };
  const Expr low = halves(0, _);
  const Expr whole = cast<uint32_t>(low) | (cast<uint32_t>(halves(1, _)) << 16);
  Func values(halves.name() + "_widened");
  values(_) = select(is(DType::f32), reinterpret<float>(whole),             //
                     is(DType::bf16), algorithms::widen(DType::bf16, low),  //
                     is(DType::f16), algorithms::widen(DType::f16, low), otherwise);
  return values;
}

/// Rows are dense where a kernel moves vectors along them, and of any stride elsewhere.
template <class... Buffers>
void require_rows_for(int lanes, Buffers&... buffers) {
  lanes > 1 ? require_dense_rows(buffers...) : allow_any_strides(buffers...);
}

}  // namespace halmoe::generators
