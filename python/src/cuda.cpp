#include "python/src/cuda.h"

#include <nanobind/ndarray.h>

#include "python/src/arrays/frameworks.h"
#include "python/src/gil.h"

namespace halmoe::python {
namespace {

/// What `torch.cuda.caching_allocator_alloc` and `current_stream` call. Those two, and
/// `torch.empty`, each take longer than a launch.
struct TorchCuda {
  nb::handle exchange_device, restore_device, current_stream, allocate, deallocate;
};

const TorchCuda& torch_cuda() {
  static TorchCuda found;  // Guarded by the GIL.
  if (!found.deallocate) {
    const nb::object module = torch()->module.attr("_C");
    const auto function = [&](const char* name) { return nb::object(module.attr(name)).release(); };
    found = {function("_cuda_exchangeDevice"), function("_cuda_maybeExchangeDevice"),
             function("_cuda_getCurrentRawStream"),
             function("_cuda_cudaCachingAllocator_raw_alloc"),
             function("_cuda_cudaCachingAllocator_raw_delete")};
  }
  return found;
}

void* lend(std::size_t bytes, Device device) {
  const GilHeld held;
  const TorchCuda& cuda = torch_cuda();
  const nb::object before = cuda.exchange_device(device.index);
  try {
    const nb::object address = cuda.allocate(bytes, cuda.current_stream(device.index));
    cuda.restore_device(before);
    return PyLong_AsVoidPtr(address.ptr());
  } catch (const nb::python_error& error) {
    cuda.restore_device(before);
    rethrow_failed_allocation(error);
  }
}

void take_back(void* data, std::size_t /*bytes*/) {
  const GilHeld held;
  const nb::error_scope pending;  // Weights may be dropped while an exception is on its way.
  try {
    torch_cuda().deallocate(reinterpret_cast<std::uintptr_t>(data));
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("halmoe");
  }
}

}  // namespace

Context& cuda_context(Device device) {
  thread_local Device current;
  thread_local Context context(
      {.num_threads = 1,
       .cuda_allocator = {
           .allocate = [](std::size_t bytes, std::size_t) { return lend(bytes, current); },
           .deallocate = take_back}});
  current = device;
  const nb::object stream = torch_cuda().current_stream(device.index);
  context.set_cuda_stream(PyLong_AsVoidPtr(stream.ptr()));
  return context;
}

nb::object copy_from_plan(const ConstTensor& values) {
  // PyTorch takes no read-only array, and only reads this one.
  const nb::ndarray<nb::pytorch, std::int32_t> view(
      const_cast<void*>(values.data()), {static_cast<std::size_t>(values.shape()[0])}, {}, {},
      nb::dtype<std::int32_t>(), nb::device::cuda::value, values.device().index);
  return nb::cast(view, nb::rv_policy::reference).attr("clone")();
}

}  // namespace halmoe::python
