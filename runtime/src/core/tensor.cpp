#include "halmoe/tensor.h"

#include <array>
#include <ostream>

#include "runtime/src/core/checker.h"

namespace halmoe {
namespace {

constexpr internal::Checker kCheck("tensor");

struct DTypeInfo {
  std::string_view name;
  int dlpack_code;
};

// In the order of DType.
constexpr std::array<DTypeInfo, 15> kDTypes{{{"bool", 6},
                                             {"int8", 0},
                                             {"int16", 0},
                                             {"int32", 0},
                                             {"int64", 0},
                                             {"uint8", 1},
                                             {"uint16", 1},
                                             {"uint32", 1},
                                             {"uint64", 1},
                                             {"float16", 2},
                                             {"bfloat16", 4},
                                             {"float32", 2},
                                             {"float64", 2},
                                             {"complex64", 5},
                                             {"complex128", 5}}};

}  // namespace

std::string_view name_of(DType dtype) {
  const auto position = static_cast<std::size_t>(dtype);
  return position < kDTypes.size() ? kDTypes[position].name : "an unknown dtype";
}

void Dims::throw_too_long() {
  kCheck.fail(ErrorKind::value, "got more than ", kMaxRank, " axes");
}

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '[';
  for (int axis = 0; axis < dims.size(); ++axis) stream << (axis > 0 ? ", " : "") << dims[axis];
  return stream << ']';
}

ConstTensor::ConstTensor(const void* data, DType dtype, const Dims& shape, const Dims& strides,
                         Device device)
    : data_(data), dtype_(dtype), device_(device), shape_(shape), strides_(strides) {
  if (strides.empty()) {
    strides_ = shape;
    std::int64_t stride = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      strides_[axis] = stride;
      stride = internal::saturating_product(stride, std::max<std::int64_t>(shape[axis], 1));
    }
  }
  kCheck.require(strides_.size() == rank(), "strides ", strides, " do not fit shape ", shape);
}

DType ConstTensor::dlpack_dtype(int code, int bits, int lanes) {
  for (std::size_t position = 0; position < kDTypes.size(); ++position) {
    const auto dtype = static_cast<DType>(position);
    if (kDTypes[position].dlpack_code == code && 8 * size_of(dtype) == bits && lanes == 1) {
      return dtype;
    }
  }
  kCheck.fail(ErrorKind::type, "DLPack type code ", code, " with ", bits, " bits and ", lanes,
              " lanes is not supported");
}

Device ConstTensor::dlpack_device(int type, int index) {
  constexpr int kPinnedHostMemory = 3;
  if (type == static_cast<int>(DeviceType::cpu) || type == kPinnedHostMemory) return {};
  kCheck.require(type == static_cast<int>(DeviceType::cuda), "DLPack device type ", type,
                 " is not supported");
  return {.type = DeviceType::cuda, .index = index};
}

}  // namespace halmoe
