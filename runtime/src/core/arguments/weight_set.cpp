#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal {

namespace {

std::string_view kind_of(const ConstTensor& tensor) {
  return name_of(tensor.dtype());
}

std::string_view kind_of(const QuantizedTensor& tensor) {
  return name_of(tensor.format());
}

bool has_same_scales(const QuantizedTensor& a, const QuantizedTensor& b) {
  const auto traits = [](const QuantizedTensor& tensor) {
    const auto& scales = tensor.scales();
    return std::pair(scales ? std::optional(scales->dtype()) : std::nullopt,
                     tensor.scale_block().columns);
  };
  return traits(a) == traits(b);
}

}  // namespace

template <class Entry>
void WeightSet::check_entries(const Checker& check, std::span<const Entry> entries,
                              const char* axes) {
  check.require(!entries.empty(), name_, " is an empty list, but must be ", axes);
  const Entry& first = entries.front();
  for (std::size_t position = 0; position < entries.size(); ++position) {
    const Entry& entry = entries[position];
    const Name name = name_at(position);
    // A QuantizedTensor has checked its own data.
    if constexpr (std::same_as<Entry, ConstTensor>) check.floats(name, entry);
    check.require(entry.shape().size() == (is_list_ ? 2 : 3), name, " has shape ", entry.shape(),
                  ", but must be ", is_list_ ? "a matrix" : axes);
    if (position == 0) continue;
    check.require(entry.shape() == first.shape(), name, " has shape ", entry.shape(), ", but ",
                  name_at(0), " has ", first.shape());
    if (kind_of(entry) != kind_of(first)) {
      check.fail(ErrorKind::type, name, " is ", kind_of(entry), ", but ", name_at(0), " is ",
                 kind_of(first));
    }
    if constexpr (std::same_as<Entry, QuantizedTensor>) {
      check.require(has_same_scales(entry, first), name, " and ", name_at(0),
                    " differ in the dtype or the blocks of their scales");
    }
  }
  shape_ = is_list_ ? Dims{std::ssize(entries), first.shape()[0], first.shape()[1]} : first.shape();
}

WeightSet::WeightSet(const Checker& check, const char* name, const Weights& weights,
                     const char* axes)
    : name_(name) {
  const auto& source = Access::source(weights);
  is_list_ = source.index() % 2 == 1;
  if (check.is_cuda() && source.index() > 0) {
    check.fail(ErrorKind::value, name,
               source.index() == 1 ? " is a list of matrices" : " is quantised",
               ", which is not offered on CUDA");
  }
  if (source.index() < 2) {
    tensors_ = is_list_ ? *std::get<1>(source) : std::span(&std::get<0>(source), 1);
    check_entries(check, tensors_, axes);
  } else {
    quantized_ = is_list_ ? *std::get<3>(source) : std::span(&std::get<2>(source), 1);
    check_entries(check, quantized_, axes);
  }
}

std::optional<QuantFormat> WeightSet::format() const {
  return quantized_.empty() ? std::nullopt : std::optional(quantized_.front().format());
}

Matrix WeightSet::matrix(int64_t expert) const {
  if (is_list_) return Matrix::of(stored(expert));
  return Matrix::of(stored(0), element_count(shape_) == 0 ? 0 : expert * stored(0).strides()[0]);
}

void WeightSet::refuse_quantized(const Checker& check, const char* why) const {
  if (quantized_.empty()) return;
  check.fail(ErrorKind::type, name_, " is ", kind_of(quantized_.front()), ", but ", why);
}

void WeightSet::check_apart(const Checker& check, Name out_name, const ConstTensor& out) const {
  for (std::size_t position = 0; position < tensors_.size(); ++position)
    check.apart(out_name, out, {name_at(position), tensors_[position]});
  for (std::size_t position = 0; position < quantized_.size(); ++position)
    internal::check_apart(check, out_name, out, name_at(position), quantized_[position]);
}

Name WeightSet::name_at(std::size_t position) const {
  return {name_, is_list_ ? static_cast<int64_t>(position) : -1};
}

}  // namespace halmoe::internal
