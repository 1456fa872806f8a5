// What generators share: parameter names, storage types and buffer constraints.
#pragma once

#include <Halide.h>

#include <map>
#include <string>

#include "generators/schedule.h"
#include "generators/warnings.h"
#include "halmoe/dtype.h"

namespace halmoe::generators {

using namespace Halide;

/// A generator parameter that names a DType as the CMake table does.
class DTypeParam : public GeneratorParam<DType> {
 public:
  explicit DTypeParam(const std::string& name)
      : GeneratorParam(name, DType::f32,
                       {{"boolean", DType::boolean},
                        {"i8", DType::i8},
                        {"i16", DType::i16},
                        {"i32", DType::i32},
                        {"i64", DType::i64},
                        {"u8", DType::u8},
                        {"u16", DType::u16},
                        {"u32", DType::u32},
                        {"u64", DType::u64},
                        {"f16", DType::f16},
                        {"bf16", DType::bf16},
                        {"f32", DType::f32},
                        {"f64", DType::f64},
                        {"c64", DType::c64},
                        {"c128", DType::c128}}) {}
};

/// Half-precision data travels as bits: Halide would do even a select on it in float32, and its
/// cast back to bfloat16 loses NaN.
inline Type storage_type(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::f64) return Float(8 * size_of(dtype));
  return UInt(8 * size_of(dtype));
}

/// Every coordinate starts at 0, and axis 0 is contiguous. An output forgets its constraints when
/// it is assigned, so constrain it afterwards.
template <class... Buffers>
void require_dense_rows(Buffers&... buffers) {
  const auto require = [](auto& buffer) {
    for (int axis = 0; axis < buffer.dimensions(); ++axis) buffer.dim(axis).set_min(0);
  };
  (require(buffers), ...);
}

/// Every coordinate starts at 0, and any stride will do.
template <class... Buffers>
void allow_any_strides(Buffers&... buffers) {
  require_dense_rows(buffers...);
  (buffers.dim(0).set_stride(Expr()), ...);
}

}  // namespace halmoe::generators
