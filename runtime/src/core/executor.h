// Runs tasks and kernels on a Context's threads.
#pragma once

#include <atomic>
#include <functional>

#include "halmoe/context.h"
#include "layouts/features.h"
#include "runtime/src/core/arithmetic.h"
#include "runtime/src/core/interruption.h"
#include "runtime/src/platform/float_mode.h"

namespace halmoe::internal {

using layouts::Features;
using platform::FloatMode;

class Executor {
 public:
  /// Stays on the calling thread.
  explicit Executor(Features features) : features_(features) {}
  Executor(Features features, int threads, const ParallelFor& parallel_for)
      : features_(features),
        threads_(threads),
        parallel_for_(&parallel_for),
        interruption_(Interruption::current()) {}

  [[nodiscard]] Features features() const { return features_; }
  [[nodiscard]] int threads() const { return threads_; }
  /// For work inside a task: parallel loops never nest.
  [[nodiscard]] Executor serial() const {
    Executor inner(features_);
    inner.interruption_ = interruption_;
    return inner;
  }

  /// Throws Interrupted if the call is to stop. Every task and every launch asks.
  void checkpoint() const {
    if (interruption_ != nullptr) interruption_->checkpoint();
  }

  /// Calls `run(task, worker)` for each task below `count`. Workers claim tasks in order as they
  /// come free; no two running tasks share a worker, which is below min(count, threads()).
  template <class Run>
  void parallel(int64_t count, const Run& run) const {
    const int workers = static_cast<int>(std::min<int64_t>(count, threads_));
    if (workers <= 1) {
      for (int64_t task = 0; task < count; ++task) {
        checkpoint();
        run(task, 0);
      }
      return;
    }
    // Very many tasks are claimed in batches, to keep the counter's cache line quiet.
    const int64_t batch = std::max<int64_t>(count / (int64_t{256} * workers), 1);
    std::atomic<int64_t> next{0};
    const FloatMode::Flushing flushing = FloatMode::flushing();
    const auto work = [&](int worker) {
      const FloatMode mode(flushing);
      try {
        for (int64_t first = 0;
             (first = next.fetch_add(batch, std::memory_order_relaxed)) < count;) {
          for (int64_t task = first; task < std::min(first + batch, count); ++task) {
            checkpoint();
            run(task, worker);
          }
        }
      } catch (const Interrupted&) {
        return;  // Tasks may not throw. The checkpoint below throws it again.
      }
    };
    (*parallel_for_)(workers, std::cref(work));
    checkpoint();
  }

 private:
  Features features_;
  int threads_ = 1;
  const ParallelFor* parallel_for_ = nullptr;
  Interruption* interruption_ = nullptr;
};

}  // namespace halmoe::internal
