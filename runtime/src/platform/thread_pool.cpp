#include "runtime/src/platform/thread_pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

#include "runtime/src/platform/affinity.h"

namespace halmoe::internal::platform {
namespace {

// Long enough to bridge the gaps within a call, and between layers, without a wake-up.
constexpr std::chrono::microseconds kSpinTime(200);

unsigned fork_count() {
  static std::atomic<unsigned> count{0};
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

}  // namespace

class ThreadPool::Crew {
 public:
  Crew() = default;
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  ~Crew() {
    announce([&] { is_stopping_ = true; });
    for (std::thread& thread : threads_) thread.join();
  }

  void grow_to(int helpers) {
    while (std::ssize(threads_) < helpers) threads_.emplace_back([this] { serve(); });
  }

  void run(int helpers, const std::function<void(int)>& work) {
    work_ = &work;
    unfinished_ = helpers;
    announce([&] { tickets_ = helpers; });
    work(0);
    unfinished_ -= tickets_.exchange(0);
    while (unfinished_ > 0) std::this_thread::yield();
  }

 private:
  void announce(const auto& change) {
    {
      const std::scoped_lock lock(mutex_);
      change();
    }
    wake_.notify_all();
  }

  void wait_for_news() {
    const auto has_news = [&] { return tickets_ > 0 || is_stopping_; };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (std::chrono::steady_clock::now() < deadline) {
      if (has_news()) return;
      std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    wake_.wait(lock, has_news);
  }

  void serve() {
    affinity_.spread_this_thread();
    for (; !is_stopping_; wait_for_news()) {
      int ticket = tickets_;
      if (ticket > 0 && tickets_.compare_exchange_strong(ticket, ticket - 1)) {
        (*work_)(ticket);
        --unfinished_;
      }
    }
  }

  Affinity affinity_ = Affinity::of_this_thread();
  const std::function<void(int)>* work_ = nullptr;
  std::atomic<int> tickets_{0};
  std::atomic<int> unfinished_{0};
  std::atomic<bool> is_stopping_{false};
  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

ThreadPool::ThreadPool() = default;

ThreadPool::~ThreadPool() {
  abandon_if_forked();
}

// A child has none of the threads, and may have a copy of a held lock: it can only leak them.
void ThreadPool::abandon_if_forked() {
  const unsigned forks = fork_count();
  if (forks != forks_seen_) std::ignore = crew_.release();
  forks_seen_ = forks;
}

void ThreadPool::run(int count, const std::function<void(int)>& work) {
  abandon_if_forked();
  try {
    if (!crew_) crew_ = std::make_unique<Crew>();
    crew_->grow_to(count - 1);
  } catch (const std::exception&) {
    // Fewer threads give the same result.
    if (!crew_) return work(0);
  }
  crew_->run(count - 1, work);
}

}  // namespace halmoe::internal::platform
