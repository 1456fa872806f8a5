#include "runtime/src/core/checker.h"

#include <cstdint>

#include "runtime/src/core/overlap.h"

namespace halmoe::internal {
namespace {

// More than any address space holds, and small enough that sums of such sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 57;

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Name& name) {
  stream << name.text;
  return name.position < 0 ? stream : stream << '[' << name.position << ']';
}

void Checker::located(Name name, Device device) const {
  require(is_cuda() ? device == device_ : device.type == DeviceType::cpu, name, " is on ", device,
          ", but must be on ", device_,
          offers_cuda_ ? " with the other tensors" : ": this is not offered on CUDA");
}

void Checker::view(Name name, const ConstTensor& tensor) const {
  const int bytes = size_of(tensor.dtype());
  if (bytes == 0) fail(ErrorKind::type, name, " has an unknown dtype");
  if (checks_device_) located(name, tensor.device());
  for (const int64_t size : tensor.shape()) {
    require(size >= 0 && size >> size_bits() == 0, name, " has shape ", tensor.shape(),
            ", but each axis must be in [0, 2^", size_bits(), ")");
    require(!is_tiled_ || size <= kMaxTiledExtent, name, " has shape ", tensor.shape(),
            ", but each axis must be at most 2^31 - 2^20");
  }
  const int64_t elements = element_count(tensor.shape());
  if (elements == 0) return;
  bool is_addressable = elements <= kMaxBytes / bytes;
  int64_t reach = 0;
  for (int axis = 0; axis < tensor.rank() && is_addressable; ++axis) {
    if (tensor.shape()[axis] == 1) continue;
    const int64_t stride = std::abs(std::max(tensor.strides()[axis], -kMaxBytes));
    require(!is_cuda() || axis < tensor.rank() - 3 || stride >> kDeviceSizeBits == 0, name,
            " has strides ", tensor.strides(), ", but on CUDA the last three must be below 2^",
            kDeviceSizeBits);
    reach += std::min(saturating_product(tensor.shape()[axis] - 1, stride), kMaxBytes);
    is_addressable = reach < kMaxBytes / bytes;
  }
  require(is_addressable, name, " has shape ", tensor.shape(), " and strides ", tensor.strides(),
          ", which no memory can hold");
  require(tensor.data() != nullptr, name, " has shape ", tensor.shape(), ", but no data");
  const int alignment = needs_alignment_ || is_cuda() ? size_of(real_type(tensor.dtype())) : 1;
  require(reinterpret_cast<std::uintptr_t>(tensor.data()) % alignment == 0, name, " is at ",
          tensor.data(), ", which is not aligned for ", tensor.dtype());
}

void Checker::floats(Name name, const ConstTensor& tensor) const {
  if (tensor.dtype() != DType::f32 && !is_half(tensor.dtype())) {
    fail(ErrorKind::type, name, " is ", tensor.dtype(),
         ", but must be float32, float16 or bfloat16");
  }
  view(name, tensor);
}

void Checker::integers(Name name, const ConstTensor& tensor) const {
  if (!is_integer(tensor.dtype())) {
    fail(ErrorKind::type, name, " is ", tensor.dtype(), ", but must be of an integer type");
  }
  view(name, tensor);
}

void Checker::output(Name name, const ConstTensor& out, DType dtype, const Dims& shape,
                     std::initializer_list<NamedInput> inputs) const {
  if (out.dtype() != dtype) {
    fail(ErrorKind::type, name, " is ", out.dtype(), ", but the result is ", dtype);
  }
  require(out.shape() == shape, name, " has shape ", out.shape(), ", but the result has ", shape);
  view(name, out);
  require(!may_overlap_itself(out), name, " overlaps itself, with shape ", out.shape(),
          " and strides ", out.strides());
  for (const NamedInput& input : inputs) apart(name, out, input);
}

void Checker::apart(Name name, const ConstTensor& out, const NamedInput& input) const {
  require(input.tensor == nullptr || !may_overlap(out, *input.tensor), name, " overlaps ",
          input.name, ", but must have memory of its own");
}

void Checker::rank(Name name, const ConstTensor& tensor, int rank, const char* axes) const {
  require(tensor.rank() == rank, name, " has shape ", tensor.shape(), ", but must be ", axes);
}

void Checker::shape(Name name, const Dims& given, const Dims& expected, const char* axes) const {
  require(given == expected, name, " has shape ", given, ", but must be ", axes, " = ", expected);
}

void Checker::count(const char* name, int64_t value, int64_t lowest) const {
  require(value >= lowest && value < int64_t{1} << size_bits(), name, " is ", value,
          ", but must be in [", lowest, ", 2^", size_bits(), ")");
  require(!is_tiled_ || value <= kMaxTiledExtent, name, " is ", value,
          ", but must be at most 2^31 - 2^20");
}

}  // namespace halmoe::internal
