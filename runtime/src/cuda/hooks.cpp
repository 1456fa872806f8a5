// All of a Halide runtime that our CUDA kernels call, under the names that the build gives it.
// Halide's own would make a context, keep its own memory and cap kernels at 64 registers.

#include <algorithm>
#include <array>
#include <mutex>

#include "runtime/src/cuda/queue.h"

namespace halmoe::internal::cuda {
namespace {

// More than any of our pipelines has.
constexpr std::size_t kMaxKernels = 32;
constexpr std::size_t kMaxArguments = 128;

/// A kernel must ask for more than this.
constexpr int kUsualSharedBytes = 48 << 10;

/// One pipeline's PTX, loaded once for the process. A library belongs to no context: the driver
/// compiles it for each device on its first launch there.
struct Module {
  struct Kernel {
    const char* name;
    void* handle;
  };

  void* library = nullptr;
  std::array<Kernel, kMaxKernels> kernels{};
};

std::mutex& module_mutex() {
  static std::mutex mutex;
  return mutex;
}

int record(Launch& launch, int status, const char* what) {
  if (launch.status == 0) {
    launch.status = status;
    launch.failed_to = what;
  }
  return launch.status;
}

int find_kernel(const Driver& api, Module& module, const char* name, void*& handle) {
  const std::scoped_lock lock(module_mutex());
  // Names are constants of the generated code, so their addresses tell them apart.
  auto* kernel = std::ranges::find_if(module.kernels, [&](const Module::Kernel& known) {
    return known.name == name || known.name == nullptr;
  });
  if (kernel == module.kernels.end()) return kInvalidValue;
  if (kernel->name == nullptr) {
    if (const int status = api.find_kernel(&kernel->handle, module.library, name)) return status;
    kernel->name = name;
  }
  handle = kernel->handle;
  return 0;
}

}  // namespace

extern "C" int halmoe_cuda_initialize_kernels(void* user_context, void** state, const char* ptx,
                                              int /*size*/) {
  auto& launch = *static_cast<Launch*>(user_context);
  const std::scoped_lock lock(module_mutex());
  if (*state != nullptr) return 0;
  std::unique_ptr<Module> module(new (std::nothrow) Module);
  const int status = module ? launch.api.load_library(&module->library, ptx, nullptr, nullptr, 0,
                                                      nullptr, nullptr, 0)
                            : kOutOfMemory;
  if (status == 0) *state = module.release();
  return record(launch, status, "load a kernel");
}

/// For a kernel that copies boxes of `buffer`, whose elements have 16 or 32 bits, to swizzled
/// lines.
extern "C" int halmoe_cuda_map_tensor(void* user_context, const halide_buffer_t* buffer,
                                      const uint32_t* box) {
  constexpr std::size_t kMostAxes = 5;
  // Values of the driver's enums.
  constexpr int kUint16 = 1;
  constexpr int kUint32 = 2;
  constexpr int kSwizzleOf128Bytes = 3;
  constexpr int kFetch256Bytes = 3;

  auto& launch = *static_cast<Launch*>(user_context);
  const auto rank = static_cast<uint32_t>(buffer->dimensions);
  if (rank > kMostAxes || launch.map_count == launch.maps.size())
    return record(launch, kInvalidValue, "describe a tensor");
  std::array<uint64_t, kMostAxes> extents{};
  std::array<uint64_t, kMostAxes> strides{};
  std::array<uint32_t, kMostAxes> steps{};
  for (uint32_t axis = 0; axis < rank; ++axis) {
    const halide_dimension_t& dim = buffer->dim[axis];
    extents[axis] = dim.extent;
    // An axis of one element may have any stride, and the driver takes only aligned ones.
    strides[axis] = dim.extent > 1 ? int64_t{dim.stride} * buffer->type.bytes() : 0;
    steps[axis] = 1;
  }
  const int status = launch.api.encode_tensor_map(
      &launch.maps[launch.map_count++], buffer->type.bits == 16 ? kUint16 : kUint32, rank,
      buffer->host, extents.data(), &strides[1], box, steps.data(), /*interleave=*/0,
      kSwizzleOf128Bytes, kFetch256Bytes, /*fill=*/0);
  return record(launch, status, "describe a tensor");
}

extern "C" int halmoe_cuda_run(void* user_context, void* state, const char* name, int grid_x,
                               int grid_y, int grid_z, int block_x, int block_y, int block_z,
                               int shared_bytes, const std::size_t* sizes, void** arguments,
                               const int8_t* is_buffer) {
  auto& launch = *static_cast<Launch*>(user_context);
  if (launch.status != 0) return launch.status;
  void* kernel = nullptr;
  const int found = find_kernel(launch.api, *static_cast<Module*>(state), name, kernel);
  if (found != 0) return record(launch, found, "load a kernel");

  if (shared_bytes > kUsualSharedBytes) {
    const int status =
        launch.api.set_kernel_attribute(kMostSharedBytes, shared_bytes, kernel, launch.device);
    if (status != 0) return record(launch, status, "reserve shared memory");
  }

  std::array<void*, kMaxArguments> values{};
  std::size_t count = 0;
  for (; sizes[count] != 0; ++count) {
    if (count + launch.map_count == kMaxArguments)
      return record(launch, kInvalidValue, "launch a kernel");
    values[count] = is_buffer[count] != 0
                        ? static_cast<void*>(&static_cast<halide_buffer_t*>(arguments[count])->host)
                        : arguments[count];
  }
  for (TensorMap& map : std::span(launch.maps).first(launch.map_count)) values[count++] = &map;
  return record(launch,
                launch.api.launch(kernel, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                  shared_bytes, launch.stream, values.data(), nullptr),
                "launch a kernel");
}

// Modules stay loaded, since a captured graph may launch them at any time.
extern "C" void halmoe_cuda_finalize_kernels(void* /*user_context*/, void* /*state*/) {}

}  // namespace halmoe::internal::cuda
