#include "runtime/src/core/interruption.h"

#include <utility>

#include "runtime/src/platform/clock.h"

namespace halmoe::internal {
namespace {

constexpr std::int64_t kQuestionIntervalMs = 200;

thread_local Interruption* innermost = nullptr;

}  // namespace

Interruption::Interruption(bool (*should_stop)())
    : should_stop_(should_stop),
      outer_(std::exchange(innermost, this)),
      next_question_ms_(platform::coarse_milliseconds() + kQuestionIntervalMs) {}

Interruption::~Interruption() {
  innermost = outer_;
}

Interruption* Interruption::current() {
  return innermost;
}

void Interruption::ask_if_due() {
  if (is_stopped_.load(std::memory_order_relaxed) ||
      platform::coarse_milliseconds() < next_question_ms_)
    return;
  is_stopped_.store(should_stop_(), std::memory_order_relaxed);
  next_question_ms_ = platform::coarse_milliseconds() + kQuestionIntervalMs;
}

}  // namespace halmoe::internal
