#include "runtime/src/platform/float_mode.h"

#ifndef __x86_64__
#include <fpu_control.h>
#endif

namespace halmoe::internal::platform {
namespace {

using std::uint32_t;

#ifdef __x86_64__
// MXCSR.
constexpr uint32_t kFlushBits = 0x8040;
constexpr uint32_t kControlBits = 0xffc0;
constexpr uint32_t kStandard = 0x1f80;

uint32_t read_register() {
  return __builtin_ia32_stmxcsr();
}

void write_register(uint32_t value) {
  __builtin_ia32_ldmxcsr(value);
}
#else
// AArch64's FPCR, all of which is control.
constexpr uint32_t kFlushBits = 1 << 24;
constexpr uint32_t kControlBits = ~uint32_t{0};
constexpr uint32_t kStandard = 0;

uint32_t read_register() {
  fpu_control_t value = 0;
  _FPU_GETCW(value);
  return value;
}

void write_register(fpu_control_t value) {
  _FPU_SETCW(value);
}
#endif

}  // namespace

FloatMode::Flushing FloatMode::flushing() {
  return Flushing{read_register() & kFlushBits};
}

FloatMode::FloatMode(Flushing flushing) : before_(read_register()) {
  const uint32_t wanted = kStandard | static_cast<uint32_t>(flushing);
  // A write stalls the pipeline, and is seldom needed.
  is_changed_ = (before_ & kControlBits) != wanted;
  if (is_changed_) write_register(wanted);
}

FloatMode::~FloatMode() {
  if (is_changed_) write_register(before_);
}

}  // namespace halmoe::internal::platform
