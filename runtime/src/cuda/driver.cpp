#include "runtime/src/cuda/driver.h"

#include <map>
#include <mutex>

#include "runtime/src/platform/dynamic_library.h"

namespace halmoe::internal::cuda {
namespace {

Driver open_driver(const Checker& check) {
  const platform::DynamicLibrary library("libcuda.so.1");
  if (!library.is_open()) {
    check.fail(ErrorKind::device, "the tensors are on ", check.device(),
               ", but there is no NVIDIA driver (", platform::DynamicLibrary::last_error(), ")");
  }
  const auto load = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(library.symbol(name));
    if (function != nullptr) return;
    check.fail(ErrorKind::device, "the NVIDIA driver lacks ", name, ": it must support CUDA 12");
  };
  Driver api{};
  load(api.init, "cuInit");
  load(api.error_string, "cuGetErrorString");
  load(api.current_context, "cuCtxGetCurrent");
  load(api.device_of_context, "cuCtxGetDevice");
  load(api.retain_primary_context, "cuDevicePrimaryCtxRetain");
  load(api.push_context, "cuCtxPushCurrent_v2");
  load(api.pop_context, "cuCtxPopCurrent_v2");
  load(api.load_library, "cuLibraryLoadData");
  load(api.find_kernel, "cuLibraryGetKernel");
  load(api.set_kernel_attribute, "cuKernelSetAttribute");
  load(api.launch, "cuLaunchKernel");
  load(api.encode_tensor_map, "cuTensorMapEncodeTiled");
  load(api.allocate, "cuMemAllocAsync");
  load(api.deallocate, "cuMemFreeAsync");
  load(api.device_attribute, "cuDeviceGetAttribute");
  load(api.allocate_now, "cuMemAlloc_v2");
  load(api.deallocate_now, "cuMemFree_v2");
  load(api.synchronize_context, "cuCtxSynchronize");
  load(api.copy_to_host, "cuMemcpyDtoHAsync_v2");
  load(api.copy_to_device, "cuMemcpyHtoDAsync_v2");
  load(api.fill, "cuMemsetD8Async");
  load(api.synchronize, "cuStreamSynchronize");
  load(api.pin, "cuMemHostAlloc");
  load(api.unpin, "cuMemFreeHost");
  load(api.create_stream, "cuStreamCreate");
  load(api.destroy_stream, "cuStreamDestroy_v2");
  load(api.is_capturing, "cuStreamIsCapturing");
  load(api.create_event, "cuEventCreate");
  load(api.destroy_event, "cuEventDestroy_v2");
  load(api.record_event, "cuEventRecord");
  load(api.await_event, "cuStreamWaitEvent");
  api.expect(check, api.init(0), "start");
  return api;
}

/// Retained once, and for good, as the CUDA runtime does.
void* primary_context(const Driver& api, const Checker& check) {
  static std::mutex mutex;
  static std::map<int, void*> contexts;
  const std::scoped_lock lock(mutex);
  void*& context = contexts[check.device().index];
  if (context == nullptr) {
    api.expect(check, api.retain_primary_context(&context, check.device().index),
               "open the device");
  }
  return context;
}

}  // namespace

void Driver::expect(const Checker& check, int status, const char* what) const {
  if (status == 0) return;
  const char* text = nullptr;
  error_string(status, &text);
  check.fail(status == kOutOfMemory ? ErrorKind::memory : ErrorKind::device, "CUDA could not ",
             what, ": ", text != nullptr ? text : "unknown error", " (", status, ")");
}

const Driver& driver(const Checker& check) {
  static const Driver api = open_driver(check);
  return api;
}

DeviceScope::DeviceScope(const Driver& api, const Checker& check) : api_(api) {
  int device = -1;
  api.current_context(&context_);
  if (context_ != nullptr) api.device_of_context(&device);
  if (context_ != nullptr && device == check.device().index) return;
  context_ = primary_context(api, check);
  api.expect(check, api.push_context(context_), "open the device");
  is_pushed_ = true;
}

DeviceScope::~DeviceScope() {
  if (is_pushed_) api_.pop_context(&context_);
}

}  // namespace halmoe::internal::cuda
