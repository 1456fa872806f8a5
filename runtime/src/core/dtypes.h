// Kinds of element type.
#pragma once

#include "halmoe/dtype.h"

namespace halmoe::internal {

constexpr bool is_half(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16;
}

constexpr bool is_integer(DType dtype) {
  return dtype >= DType::i8 && dtype <= DType::u64;
}

constexpr bool is_complex(DType dtype) {
  return dtype == DType::c64 || dtype == DType::c128;
}

constexpr int reals_in(DType dtype) {
  return is_complex(dtype) ? 2 : 1;
}

constexpr DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::c64 ? DType::f32 : DType::f64;
}

constexpr DType unsigned_type(int bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::u8 : DType::u16;
  return bytes == 4 ? DType::u32 : DType::u64;
}

}  // namespace halmoe::internal
