// The library's entry point, and the tables through which ggml finds its one device.

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <new>

#include "ggml-backend-impl.h"
#include "halmoe/context.h"
#include "integrations/ggml/backend.h"
#include "integrations/ggml/buffers.h"
#include "integrations/ggml/faults.h"
#include "integrations/ggml/host_check.h"
#include "integrations/ggml/policy.h"

namespace halmoe::ggml {
namespace {

constexpr const char* kName = "halmoe";
constexpr const char* kDescription = "Mixture-of-Experts kernels on the CPU";

/// As an accelerator, it joins every context and comes first among the places for CPU weights.
constexpr auto kType = GGML_BACKEND_DEVICE_TYPE_ACCEL;

void describe(ggml_backend_dev_t /*device*/, ggml_backend_dev_props* properties) {
  // llama.cpp pipelines its GPUs only if every device but the CPU is asynchronous and has events.
  // Work that is done when its call returns keeps both promises, with events that hold nothing.
  // A buffer from a host pointer is how llama.cpp leaves weights in its mapping of the file.
  *properties = {.name = kName,
                 .description = kDescription,
                 .type = kType,
                 .caps = {.async = true, .buffer_from_host_ptr = !packs_weights(), .events = true}};
#if GGML_BACKEND_API_VERSION >= 3
  properties->caps.mmap_support = true;
#endif
}

constexpr ggml_backend_device_i kDevice{
    .get_name = [](ggml_backend_dev_t) { return kName; },
    .get_description = [](ggml_backend_dev_t) { return kDescription; },
    .get_memory = [](ggml_backend_dev_t, std::size_t* free,
                     std::size_t* total) { *free = *total = 0; },
    .get_type = [](ggml_backend_dev_t) { return kType; },
    .get_props = describe,
    .init_backend = [](ggml_backend_dev_t device, const char*) { return make_backend(device); },
    .get_buffer_type = buffer_type,
    .buffer_from_host_ptr =
        [](ggml_backend_dev_t, void* memory, std::size_t bytes, std::size_t) {
          return ggml_backend_cpu_buffer_from_ptr(memory, bytes);
        },
    .supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) { return supports(node); },
    .supports_buft = [](ggml_backend_dev_t,
                        ggml_backend_buffer_type_t type) { return can_address(type); },
    .event_new =
        [](ggml_backend_dev_t device) {
          return new (std::nothrow) ggml_backend_event{.device = device};
        },
    .event_free = [](ggml_backend_dev_t, ggml_backend_event_t event) { delete event; },
    .event_synchronize = [](ggml_backend_dev_t, ggml_backend_event_t) {}};

ggml_backend_dev_t only_device(ggml_backend_reg_t registry, std::size_t /*index*/) {
  static ggml_backend_device device{.iface = kDevice, .reg = registry};
  return &device;
}

void* find_function(ggml_backend_reg_t /*registry*/, const char* name) {
  return std::strcmp(name, kSetThreadsName) == 0 ? reinterpret_cast<void*>(set_threads) : nullptr;
}

ggml_backend_reg registry{
    .api_version = GGML_BACKEND_API_VERSION,
    .iface = {.get_name = [](ggml_backend_reg_t) { return kName; },
              .get_device_count = [](ggml_backend_reg_t) { return std::size_t{1}; },
              .get_device = only_device,
              .get_proc_address = find_function}};

}  // namespace
}  // namespace halmoe::ggml

extern "C" ggml_backend_reg_t ggml_backend_init() {
  using namespace halmoe::ggml;
  const void* loader = __builtin_return_address(0);
  const ggml_status status = guarded("loading the back end", [&] {
    check_host(loader);
    read_environment();
    // A wrong HALMOE_ISA is found now, while llama.cpp can still do without the back end.
    const halmoe::Context trial;
    // `halmoe llama-cpp` tells its user if this file does not appear.
    if (const char* receipt = std::getenv("HALMOE_GGML_RECEIPT"))
      std::ofstream{receipt, std::ios::app};
  });
  return status == GGML_STATUS_SUCCESS ? &registry : nullptr;
}
