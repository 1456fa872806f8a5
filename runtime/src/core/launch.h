// The boundary to generated code.
#pragma once

#include <HalideRuntime.h>

#include <array>
#include <concepts>
#include <span>
#include <type_traits>

#include "halmoe/dtype.h"
#include "layouts/block_layout.h"
#include "layouts/tensor_tiles.h"
#include "runtime/src/core/executor.h"

namespace halmoe::internal {

using layouts::Encoding;
using layouts::cuda::Tile;

/// One axis of a kernel's buffer. Both numbers must fit 32 bits; their product need not.
struct Axis {
  int64_t extent;
  int64_t stride = 1;
};

constexpr bool fits_kernel(int64_t stride) {
  return stride >= -kMaxExtent && stride <= kMaxExtent;
}

/// A halide_buffer_t with its axes, the innermost first. Half-precision data travels as uint16.
template <std::size_t rank>
class Buffer {
 public:
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): only an array deduces its length from braces.
  Buffer(const void* data, DType dtype, const Axis (&axes)[rank]) {
    const bool is_float = dtype == DType::f32 || dtype == DType::f64;
    const bool is_signed = dtype >= DType::i8 && dtype <= DType::i64;
    const halide_type_code_t integer_code = is_signed ? halide_type_int : halide_type_uint;
    buffer_.host = static_cast<uint8_t*>(const_cast<void*>(data));
    buffer_.type = halide_type_t(is_float ? halide_type_float : integer_code, 8 * size_of(dtype));
    buffer_.dimensions = rank;
    for (std::size_t i = 0; i < rank; ++i) {
      dims_[i] = {0, static_cast<int32_t>(axes[i].extent), static_cast<int32_t>(axes[i].stride)};
    }
  }

  halide_buffer_t* raw() {
    buffer_.dim = dims_.data();
    // Halide's assertions want an address even for an empty input.
    if (buffer_.host == nullptr) buffer_.host = reinterpret_cast<uint8_t*>(this);
    return &buffer_;
  }

 private:
  halide_buffer_t buffer_{};
  std::array<halide_dimension_t, rank> dims_;
};

inline Buffer<1> buffer_of(std::span<const int32_t> values) {
  return {values.data(), DType::i32, {{std::ssize(values)}}};
}

/// Thrown only if the CMake table lacks a variant that the checks let through.
[[noreturn]] void missing_variant(const char* kernel);

/// An argument as generated code takes it.
template <class T>
auto lower(T& argument) {
  if constexpr (std::is_arithmetic_v<T>) {
    return argument;
  } else {
    return argument.raw();
  }
}

/// Calls a kernel, whose parallel loops run on `executor`. Kernels cannot fail: their arguments
/// were checked, and they allocate nothing. No output may be empty.
template <class Kernel, class... Arguments>
void launch(const Executor& executor, Kernel kernel, Arguments&&... arguments) {
  kernel(const_cast<Executor*>(&executor), lower(arguments)...);
  executor.checkpoint();
}

}  // namespace halmoe::internal
