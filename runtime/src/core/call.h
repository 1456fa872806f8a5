// One operation's hold on a Context.
#pragma once

#include <span>

#include "layouts/tensor_tiles.h"
#include "runtime/src/core/access.h"
#include "runtime/src/core/checker.h"
#include "runtime/src/core/executor.h"
#include "runtime/src/core/memory.h"

namespace halmoe::internal {

struct CudaSettings {
  void* stream = nullptr;
  std::shared_ptr<const Allocator> allocator;  ///< Null for the driver's.
  bool checks_indices = false;
  layouts::cuda::TensorUnit best_unit = layouts::cuda::TensorUnit::wgmma;  ///< A cap.
};

class Call {
 public:
  /// Throws if the Context is serving another call.
  Call(Context& context, const Checker& check);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  [[nodiscard]] const Checker& check() const { return check_; }
  [[nodiscard]] const Executor& executor() const { return executor_; }
  [[nodiscard]] Isa isa() const;
  [[nodiscard]] const CudaSettings& cuda() const;

  /// Uninitialised workspace, until the call ends. A call's nth request reuses the block of the
  /// last call's nth. So take all of it before writing any output, in sizes that follow from
  /// shapes alone: then a failure leaves the output untouched, and a repeat allocates nothing.
  template <class T = std::byte>
  std::span<T> scratch(int64_t count) {
    return {reinterpret_cast<T*>(next_block(saturating_product(count, sizeof(T)))),
            static_cast<std::size_t>(count)};
  }

  /// Memory that outlives the call.
  [[nodiscard]] Memory allocate(int64_t bytes) const;

 private:
  std::byte* next_block(int64_t bytes);

  Checker check_;
  Access::ContextState& state_;
  Executor executor_;
  FloatMode float_mode_{FloatMode::flushing()};
  std::size_t blocks_taken_ = 0;
};

}  // namespace halmoe::internal
