// The CUDA driver, opened on first use. The library neither links it nor needs its header.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/src/core/checker.h"

namespace halmoe::internal::cuda {

// Values of CUresult.
inline constexpr int kInvalidValue = 1;
inline constexpr int kOutOfMemory = 2;

// Values of CUdevice_attribute.
inline constexpr int kMultiprocessors = 16;
inline constexpr int kMajorCapability = 75;
inline constexpr int kMinorCapability = 76;
inline constexpr int kMemoryPoolsSupported = 115;

/// A value of CUfunction_attribute.
inline constexpr int kMostSharedBytes = 8;

/// A CUtensorMap, which describes a buffer to Hopper's tensor copy engine.
struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

/// Each returns a CUresult, which is 0 for success. Handles and device addresses are pointers.
struct Driver {
  int (*init)(unsigned flags);
  int (*error_string)(int status, const char** text);
  int (*current_context)(void** context);
  int (*device_of_context)(int* device);
  int (*retain_primary_context)(void** context, int device);
  int (*push_context)(void* context);
  int (*pop_context)(void** context);
  int (*load_library)(void** library, const void* code, void* jit_options, void** jit_values,
                      unsigned jit_count, void* options, void** values, unsigned count);
  int (*find_kernel)(void** kernel, void* library, const char* name);
  int (*set_kernel_attribute)(int attribute, int value, void* kernel, int device);
  int (*launch)(void* kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                unsigned block_y, unsigned block_z, unsigned shared_bytes, void* stream,
                void** arguments, void** extra);
  int (*encode_tensor_map)(TensorMap* map, int type, uint32_t rank, void* data,
                           const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                           const uint32_t* steps, int interleave, int swizzle, int promotion,
                           int fill);
  int (*device_attribute)(int* value, int attribute, int device);
  int (*allocate)(void** memory, std::size_t bytes, void* stream);
  int (*deallocate)(void* memory, void* stream);
  int (*allocate_now)(void** memory, std::size_t bytes);
  int (*deallocate_now)(void* memory);
  int (*synchronize_context)();
  int (*copy_to_host)(void* to, const void* from, std::size_t bytes, void* stream);
  int (*copy_to_device)(void* to, const void* from, std::size_t bytes, void* stream);
  int (*fill)(void* memory, unsigned char byte, std::size_t bytes, void* stream);
  int (*synchronize)(void* stream);
  int (*pin)(void** memory, std::size_t bytes, unsigned flags);
  int (*unpin)(void* memory);
  int (*create_stream)(void** stream, unsigned flags);
  int (*destroy_stream)(void* stream);
  int (*is_capturing)(void* stream, int* status);
  int (*create_event)(void** event, unsigned flags);
  int (*destroy_event)(void* event);
  int (*record_event)(void* event, void* stream);
  int (*await_event)(void* stream, void* event, unsigned flags);

  /// Throws unless `status` is success. `what` completes "could not".
  void expect(const Checker& check, int status, const char* what) const;
};

/// Throws if this machine has no usable driver.
const Driver& driver(const Checker& check);

/// Keeps the thread's context if it is on the checked device, and otherwise makes that device's
/// primary context, which the CUDA runtime uses, current for its own lifetime.
class DeviceScope {
 public:
  DeviceScope(const Driver& api, const Checker& check);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

  [[nodiscard]] void* context() const { return context_; }

 private:
  const Driver& api_;
  void* context_ = nullptr;
  bool is_pushed_ = false;
};

}  // namespace halmoe::internal::cuda
