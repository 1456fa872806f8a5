// One operation's hold on a CUDA device: its stream, its workspace, and its launches.
#pragma once

#include <vector>

#include "runtime/src/core/call.h"
#include "runtime/src/core/launch.h"
#include "runtime/src/cuda/driver.h"

namespace halmoe::internal::cuda {

/// What generated code hands to the hooks. They cannot throw through it, so they leave word here.
struct Launch {
  const Driver& api;
  int device;
  void* stream;
  int status = 0;
  const char* failed_to = nullptr;
  /// The kernel's last parameters.
  std::array<TensorMap, 2> maps;
  std::size_t map_count = 0;
};

class Queue {
 public:
  /// On the device that the call's Checker expects.
  explicit Queue(Call& call);

  [[nodiscard]] const Checker& check() const { return call_.check(); }
  [[nodiscard]] bool checks_indices() const { return call_.cuda().checks_indices; }
  /// The best that the device has and the Context allows.
  [[nodiscard]] layouts::cuda::TensorUnit tensor_unit() const;
  [[nodiscard]] int multiprocessors() const { return attribute(kMultiprocessors); }

  [[nodiscard]] const Driver& api() const { return api_; }
  [[nodiscard]] void* context() const { return scope_.context(); }
  [[nodiscard]] void* stream() const { return call_.cuda().stream; }
  [[nodiscard]] bool is_rehearsing() const { return is_rehearsing_; }
  /// Throws unless `status` is success. `what` completes "could not".
  void expect(int status, const char* what) const { api_.expect(check(), status, what); }

  /// Uninitialised device memory until the call ends, aligned for any kernel. Take all of it
  /// before writing any output, or else inside `rehearsed`.
  template <class T = std::byte>
  std::span<T> scratch(int64_t count) {
    return {reinterpret_cast<T*>(next_block(saturating_product(count, sizeof(T)))),
            static_cast<std::size_t>(count)};
  }

  /// Runs `steps` twice. The first run launches nothing and takes the workspace, which the second
  /// finds ready, so running out of memory leaves every output untouched.
  void rehearsed(const auto& steps) {
    is_rehearsing_ = true;
    borrowing(steps);
    is_rehearsing_ = false;
    borrowing(steps);
  }

  /// Inside `rehearsed`: later steps reuse the workspace that these take.
  void borrowing(const auto& steps) {
    const std::size_t before = blocks_taken_;
    steps();
    blocks_taken_ = before;
  }

  /// Device memory that outlives the call.
  [[nodiscard]] Memory allocate(int64_t bytes);

  /// A copy on the host, for checking. It waits for the stream.
  ConstTensor read_back(const ConstTensor& tensor);

  /// Queues a kernel, whose Buffers hold device addresses. No output may be empty.
  template <class Kernel, class... Arguments>
  void launch(Kernel kernel, Arguments&&... arguments) const {
    launch_on(stream(), kernel, arguments...);
  }

  template <class Kernel, class... Arguments>
  void launch_on(void* stream, Kernel kernel, Arguments&&... arguments) const {
    if (is_rehearsing_) return;
    Launch state{.api = api_, .device = check().device().index, .stream = stream};
    kernel(&state, lower(arguments)...);
    expect(state.status, state.failed_to);
  }

 private:
  [[nodiscard]] int attribute(int name) const;
  std::byte* next_block(int64_t bytes);

  Call& call_;
  const Driver& api_;
  DeviceScope scope_;
  std::shared_ptr<const Allocator> allocator_;
  std::vector<Memory> workspace_;
  std::size_t blocks_taken_ = 0;
  bool is_rehearsing_ = false;
};

}  // namespace halmoe::internal::cuda
