// Stands in for the thread pool that an inference engine already has.
#pragma once

#include <atomic>
#include <barrier>
#include <functional>
#include <thread>
#include <vector>

namespace engine {

class ThreadPool {
 public:
  /// The calling thread is one of `threads`.
  explicit ThreadPool(int threads) : meeting_(threads) {
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
  }

  ~ThreadPool() {
    task_ = nullptr;
    meeting_.arrive_and_wait();
  }

  [[nodiscard]] int size() const { return static_cast<int>(workers_.size()) + 1; }

  void parallel_for(int count, const std::function<void(int)>& task) {
    task_ = &task;
    count_ = count;
    next_ = 0;
    meeting_.arrive_and_wait();
    take_tasks();
  }

 private:
  void serve() {
    for (meeting_.arrive_and_wait(); task_ != nullptr; meeting_.arrive_and_wait()) take_tasks();
  }

  void take_tasks() {
    for (int i = next_++; i < count_; i = next_++) (*task_)(i);
    meeting_.arrive_and_wait();
  }

  std::barrier<> meeting_;
  const std::function<void(int)>* task_ = nullptr;
  int count_ = 0;
  std::atomic<int> next_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace engine
