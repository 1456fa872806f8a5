// Lets a binding stop a long call, as Python's does for Ctrl-C.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>

namespace halmoe::internal {

/// What a stopped call throws. Its outputs may be partly written.
struct Interrupted : std::exception {};

/// Watches the calls that its thread makes while it lives.
class Interruption {
 public:
  /// `should_stop` is asked a few times a second, on this thread alone, between two kernels.
  explicit Interruption(bool (*should_stop)());
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  /// This thread's, or null.
  static Interruption* current();

  /// Throws Interrupted once the call is to stop. Any of the call's threads may ask.
  void checkpoint() {
    if (std::this_thread::get_id() == owner_) ask_if_due();
    if (is_stopped_.load(std::memory_order_relaxed)) throw Interrupted();
  }

 private:
  void ask_if_due();

  bool (*should_stop_)();
  Interruption* outer_;
  std::thread::id owner_ = std::this_thread::get_id();
  std::int64_t next_question_ms_;
  std::atomic<bool> is_stopped_{false};
};

}  // namespace halmoe::internal
