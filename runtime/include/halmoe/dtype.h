/// @file
/// Element types.
#pragma once

#include <cstdint>
#include <string_view>

namespace halmoe {

/// The type of a tensor's elements. i, u and f are signed integers, unsigned ones and floats of
/// that many bits, and bf16 is bfloat16. c64 and c128 are pairs of f32 and f64, the real part
/// first.
enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64,
  c64,
  c128,
};

/// Bytes per element; 0 for a value that is no DType.
constexpr int size_of(DType dtype) {
  using enum DType;
  switch (dtype) {
    case boolean:
    case i8:
    case u8:
      return 1;
    case i16:
    case u16:
    case f16:
    case bf16:
      return 2;
    case i32:
    case u32:
    case f32:
      return 4;
    case i64:
    case u64:
    case f64:
    case c64:
      return 8;
    case c128:
      return 16;
  }
  return 0;
}

/// NumPy's name for the type, such as "float32".
std::string_view name_of(DType dtype);

}  // namespace halmoe
