#include "python/src/cuda.h"

#include <map>

#include "python/src/arrays/arrays.h"
#include "python/src/arrays/frameworks.h"
#include "python/src/gil.h"

namespace halmoe::python {
namespace {

/// The tensors whose memory the library holds, by address. Guarded by the GIL.
std::map<const void*, nb::handle>& lent_tensors() {
  static std::map<const void*, nb::handle> lent;
  return lent;
}

void* lend(std::size_t bytes, Device device) {
  const GilHeld held;
  const auto words = static_cast<std::int64_t>((bytes + 3) / 4);
  nb::object tensor = new_array(true, DType::i32, {words}, device);
  void* data = view_of_new_array(tensor).data();
  lent_tensors()[data] = tensor.release();
  return data;
}

void take_back(void* data, std::size_t /*bytes*/) {
  const GilHeld held;
  lent_tensors().extract(data).mapped().dec_ref();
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
  // What PyTorch's own compiled code calls: current_stream() takes longer than a launch.
  const nb::object stream =
      torch()->module.attr("_C").attr("_cuda_getCurrentRawStream")(device.index);
  context.set_cuda_stream(PyLong_AsVoidPtr(stream.ptr()));
  return context;
}

nb::object copy_from_plan(const ConstTensor& values) {
  const auto& [start, tensor] = *std::prev(lent_tensors().upper_bound(values.data()));
  const auto first =
      static_cast<const std::int32_t*>(values.data()) - static_cast<const std::int32_t*>(start);
  return tensor.attr("narrow")(0, first, values.shape()[0]).attr("clone")();
}

}  // namespace halmoe::python
