#include "runtime/src/core/arguments/weight_set.h"

namespace halmoe::internal {

namespace {

std::string_view kind_of(const ConstTensor& tensor) {
  return name_of(tensor.dtype());
}

std::string_view kind_of(const QuantizedTensor& tensor) {
  return name_of(tensor.format());
}

/// With an axis for the expert, where `shape` is that of one of `count` matrices.
Dims as_stack(const Dims& shape, int64_t count) {
  return shape.size() == 2 ? Dims{count, shape[0], shape[1]} : shape;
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
                              const char* axes, int rank) {
  check.require(!entries.empty(), name_, " is an empty list, but must be ", axes);
  const Entry& first = entries.front();
  for (std::size_t position = 0; position < entries.size(); ++position) {
    const Entry& entry = entries[position];
    const Name name = name_at(position);
    if constexpr (std::same_as<Entry, ConstTensor>) {
      check.floats(name, entry);
    } else {
      check_planes(check, name, entry);
    }
    check.require(entry.shape().size() == (is_list_ ? 2 : rank), name, " has shape ", entry.shape(),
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
  shape_ = as_stack(first.shape(), std::ssize(entries));
}

WeightSet::WeightSet(const Checker& check, const char* name, const Weights& weights,
                     const char* axes, int rank)
    : name_(name), device_(check.device()) {
  const auto& source = Access::source(weights);
  is_list_ = source.index() % 2 == 1;
  const auto* packed = std::get_if<PackedWeights>(&source);
  check.require(!is_list_ || !check.is_cuda(), name,
                " is a list of matrices, which is not offered on CUDA");
  check.require(!is_list_ || rank == 3, name, " is a list of matrices, but must be ", axes);
  if (packed != nullptr) {
    packed_ = Access::state(*packed);
    check.located(name, packed_->placement.device);
    check.require(packed_->shape.size() == rank, name, " has shape ", packed_->shape,
                  ", but must be ", axes);
    shape_ = as_stack(packed_->shape, 1);
  } else if (source.index() < 2) {
    tensors_ = is_list_ ? *std::get<1>(source) : std::span(&std::get<0>(source), 1);
    check_entries(check, tensors_, axes, rank);
  } else {
    quantized_ = is_list_ ? *std::get<3>(source) : std::span(&std::get<2>(source), 1);
    check_entries(check, quantized_, axes, rank);
  }
}

int WeightSet::rank_of(const Weights& weights) {
  return std::visit(
      [](const auto& source) {
        if constexpr (requires { source.shape(); }) return source.shape().size();
        return 3;
      },
      Access::source(weights));
}

Device WeightSet::device_of(const Weights& weights) {
  return std::visit(
      [](const auto& source) {
        if constexpr (requires { source.device(); }) {
          return source.device();
        } else {
          return source->empty() ? Device{} : source->front().device();
        }
      },
      Access::source(weights));
}

std::optional<QuantFormat> WeightSet::format() const {
  return quantized_.empty() ? std::nullopt : std::optional(quantized_.front().format());
}

Matrix WeightSet::matrix(int64_t expert) const {
  if (is_list_) return Matrix::of(stored(expert));
  return Matrix::of(stored(0), element_count(shape_) == 0 ? 0 : expert * stored(0).strides()[0]);
}

void WeightSet::require_floats(const Checker& check, const char* why) const {
  if (is_floats()) return;
  check.fail(ErrorKind::type, name_, " is ", packed_ ? "packed" : kind_of(quantized_.front()),
             ", but ", why);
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
