// A tensor as a generated function takes it.
#pragma once

#include <HalideRuntime.h>

#include <vector>

#include "halmoe/tensor.h"

namespace halmoe::test {

/// The axes are reversed, since Halide puts the innermost first.
class HalideView {
 public:
  explicit HalideView(const ConstTensor& tensor) {
    for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
      dims_.emplace_back(0, tensor.shape()[axis], tensor.strides()[axis]);
    }
    halide_type_code_t code = halide_type_float;
    if (tensor.dtype() == DType::bf16) code = halide_type_bfloat;
    if (tensor.dtype() == DType::i32) code = halide_type_int;
    buffer_.host = static_cast<std::uint8_t*>(const_cast<void*>(tensor.data()));
    buffer_.type = halide_type_t(code, 8 * size_of(tensor.dtype()));
    buffer_.dimensions = tensor.rank();
  }

  /// With these mins, the innermost first.
  HalideView(const ConstTensor& tensor, const std::vector<int>& mins) : HalideView(tensor) {
    for (std::size_t axis = 0; axis < mins.size(); ++axis) dims_[axis].min = mins[axis];
  }

  operator halide_buffer_t*() {
    buffer_.dim = dims_.data();
    return &buffer_;
  }

 private:
  halide_buffer_t buffer_{};
  std::vector<halide_dimension_t> dims_;
};

}  // namespace halmoe::test
