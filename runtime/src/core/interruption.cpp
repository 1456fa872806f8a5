#include "runtime/src/core/interruption.h"

#include <ctime>
#include <utility>

namespace halmoe::internal {
namespace {

constexpr std::int64_t kQuestionIntervalMs = 200;

thread_local Interruption* innermost = nullptr;

/// The coarse clock takes a few nanoseconds to read, which every kernel launch can afford.
std::int64_t now_ms() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
}

}  // namespace

Interruption::Interruption(bool (*should_stop)())
    : should_stop_(should_stop),
      outer_(std::exchange(innermost, this)),
      next_question_ms_(now_ms() + kQuestionIntervalMs) {}

Interruption::~Interruption() {
  innermost = outer_;
}

Interruption* Interruption::current() {
  return innermost;
}

void Interruption::ask_if_due() {
  if (is_stopped_.load(std::memory_order_relaxed) || now_ms() < next_question_ms_) return;
  is_stopped_.store(should_stop_(), std::memory_order_relaxed);
  next_question_ms_ = now_ms() + kQuestionIntervalMs;
}

}  // namespace halmoe::internal
