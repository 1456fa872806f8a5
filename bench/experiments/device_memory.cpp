// Device memory for the stages that another schedule stores. The library's own CUDA kernels store
// none, so it has no such hooks.

#include <HalideRuntime.h>

#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace halmoe::bench {

// NOLINTNEXTLINE(misc-use-internal-linkage): it is the type of an exported variable.
struct DeviceArena {
  std::uint64_t next, end;
};

}  // namespace halmoe::bench

extern "C" {

/// Set from experiments/device.py before each call, so that no allocation is timed.
halmoe::bench::DeviceArena halmoe_device_arena;

const halide_device_interface_t* halmoe_cuda_device_interface() {
  return nullptr;
}

int halmoe_device_malloc(void* /*user_context*/, halide_buffer_t* buffer,
                         const halide_device_interface_t* /*interface*/) {
  constexpr std::uint64_t kAlignment = 256;
  if (buffer->device != 0) return 0;
  buffer->device = halmoe_device_arena.next;
  // The library's launch reads every address from this field.
  buffer->host = std::bit_cast<std::uint8_t*>(buffer->device);
  halmoe_device_arena.next += (buffer->size_in_bytes() / kAlignment + 1) * kAlignment;
  if (halmoe_device_arena.next > halmoe_device_arena.end) {
    std::fputs("Error: its stages need more device memory than ARENA_BYTES\n", stderr);
    std::abort();
  }
  return 0;
}

int halmoe_device_free(void* /*user_context*/, halide_buffer_t* buffer) {
  buffer->device = 0;
  return 0;
}

void halmoe_device_free_as_destructor(void* /*user_context*/, void* /*buffer*/) {}

}  // extern "C"
