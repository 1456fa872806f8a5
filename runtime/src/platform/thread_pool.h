// The threads of a Context that was given no parallel_for.
#pragma once

#include <functional>
#include <memory>

namespace halmoe::internal::platform {

/// Starts threads when they are first needed, and again in a forked child.
class ThreadPool {
 public:
  ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Calls work(0) here, and work(i) for other i below `count` on each thread that wakes before
  /// that returns. So `work` must share its job out itself, and be able to do it alone.
  void run(int count, const std::function<void(int)>& work);

 private:
  class Crew;

  void abandon_if_forked();

  std::unique_ptr<Crew> crew_;
  unsigned forks_seen_ = 0;
};

}  // namespace halmoe::internal::platform
