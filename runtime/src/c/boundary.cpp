#include "runtime/src/c/boundary.h"

#include <algorithm>
#include <cstdio>
#include <new>

namespace halmoe::c {
namespace {

/// Of a fixed size, so that keeping a message cannot fail, and a thread has nothing to free.
thread_local std::array<char, 1024> last_error{};

halmoe_status status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::value:
      return HALMOE_ERROR_VALUE;
    case ErrorKind::type:
      return HALMOE_ERROR_TYPE;
    case ErrorKind::index:
      return HALMOE_ERROR_INDEX;
    case ErrorKind::memory:
      return HALMOE_ERROR_MEMORY;
    case ErrorKind::device:
      return HALMOE_ERROR_DEVICE;
  }
  return HALMOE_ERROR_INTERNAL;
}

}  // namespace

halmoe_status status_of_exception(const char* operation) noexcept {
  const auto keep = [&](halmoe_status status, const char* reason) {
    std::snprintf(last_error.data(), last_error.size(), "%s: %s", operation, reason);
    return status;
  };
  try {
    throw;
  } catch (const Error& error) {
    std::snprintf(last_error.data(), last_error.size(), "%s", error.what());
    return status_of(error.kind());
  } catch (const std::bad_alloc&) {
    return keep(HALMOE_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep(HALMOE_ERROR_INTERNAL, error.what());
  } catch (...) {
    return keep(HALMOE_ERROR_INTERNAL, "a callback threw an exception");
  }
}

void Reader::fail(const char* name, const std::string& predicate, ErrorKind kind) const {
  throw Error(kind, std::string(operation_) + ": " + name + " " + predicate);
}

Tensor Reader::tensor(const char* name, const DLTensor* given) const {
  const DLTensor& tensor = required(name, given);
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) {
    fail(name, "has " + std::to_string(tensor.ndim) + " axes, but may have from 0 to " +
                   std::to_string(kMaxRank));
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) fail(name, "has axes, but a null shape");
  try {
    return tensor;
  } catch (const Error& error) {
    fail(name, std::string("is an unusable ") + error.what(), error.kind());
  }
}

std::optional<Tensor> Reader::optional_tensor(const char* name, const DLTensor* given) const {
  return given != nullptr ? std::optional(tensor(name, given)) : std::nullopt;
}

Dims Reader::dims(const char* name, const halmoe_dims& given) const {
  static_assert(HALMOE_MAX_RANK == kMaxRank);
  if (given.size < 0 || given.size > kMaxRank) {
    fail(name, "has " + std::to_string(given.size) + " entries, but may have from 0 to " +
                   std::to_string(kMaxRank));
  }
  return std::span(given.values).first(given.size);
}

void Reader::write_shape(const Dims& shape, halmoe_dims* out) const {
  required("the place for the shape", out) = {.size = shape.size()};
  std::ranges::copy(shape, out->values);
}

std::optional<Device> Reader::optional_device(const DLDevice* given) const {
  if (given == nullptr) return std::nullopt;
  std::int32_t type = 0;  // C may put any number in an enum.
  std::memcpy(&type, &given->device_type, sizeof type);
  if (type != kDLCPU && type != kDLCUDA) fail("device", "is neither the CPU nor a CUDA device");
  return Device{static_cast<DeviceType>(type), given->device_id};
}

void Reader::write_device(Device device, DLDevice* out) const {
  required("the place for the device", out) = {static_cast<DLDeviceType>(device.type),
                                               device.index};
}

void Reader::write_counts(CacheCounts counts, halmoe_cache_counts* out) const {
  required("the place for the counts", out) = {counts.hits, counts.misses};
}

std::size_t Reader::known_bytes(const char* name, const void* given, std::size_t bytes) const {
  // Far more than any release's struct, so that a size which was never set is not followed.
  constexpr std::size_t kMostBytes = 4096;
  std::size_t size = 0;
  std::memcpy(&size, given, sizeof size);
  if (size == 0 || size % sizeof size != 0 || size > kMostBytes) {
    fail(name, "has a struct_size of " + std::to_string(size) + ", but must have its own size");
  }
  const std::span all(static_cast<const unsigned char*>(given), size);
  if (size > bytes && std::ranges::any_of(all.subspan(bytes), std::identity())) {
    fail(name, "sets a field that halmoe " + std::string(version()) + " does not have");
  }
  return std::min(size, bytes);
}

}  // namespace halmoe::c

const char* halmoe_last_error() {
  return halmoe::c::last_error.data();
}
