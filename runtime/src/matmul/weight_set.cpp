#include "runtime/src/matmul/weight_set.h"

namespace halmoe::internal {

WeightSet::WeightSet(const Checker& check, const char* name, const Weights& weights,
                     const char* axes)
    : name_(name) {
  const auto& source = Access::source(weights);
  if (const auto* stacked = std::get_if<ConstTensor>(&source)) {
    check.floats(name, *stacked);
    check.rank(name, *stacked, 3, axes);
    tensors_ = {stacked, 1};
    shape_ = stacked->shape();
    return;
  }
  is_list_ = true;
  tensors_ = *std::get<1>(source);
  check.require(!tensors_.empty(), name, " is an empty list, but must be ", axes);
  const ConstTensor& first = tensors_.front();
  check.rank(name_at(0), first, 2, "a matrix");
  for (std::size_t expert = 0; expert < tensors_.size(); ++expert) {
    const ConstTensor& matrix = tensors_[expert];
    check.floats(name_at(expert), matrix);
    check.require(matrix.shape() == first.shape(), name_at(expert), " has shape ", matrix.shape(),
                  ", but ", name_at(0), " has ", first.shape());
    if (matrix.dtype() != first.dtype()) {
      check.fail(ErrorKind::type, name_at(expert), " is ", matrix.dtype(), ", but ", name_at(0),
                 " is ", first.dtype());
    }
  }
  shape_ = {std::ssize(tensors_), first.shape()[0], first.shape()[1]};
}

Matrix WeightSet::matrix(int64_t expert) const {
  if (is_list_) return Matrix::of(tensors_[expert]);
  const ConstTensor& stacked = tensors_.front();
  return Matrix::of(stacked, element_count(shape_) == 0 ? 0 : expert * stacked.strides()[0]);
}

void WeightSet::check_apart(const Checker& check, Name out_name, const ConstTensor& out) const {
  for (std::size_t position = 0; position < tensors_.size(); ++position) {
    check.apart(out_name, out, {name_at(position), tensors_[position]});
  }
}

Name WeightSet::name_at(std::size_t position) const {
  return {name_, is_list_ ? static_cast<int64_t>(position) : -1};
}

}  // namespace halmoe::internal
