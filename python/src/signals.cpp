#include "python/src/signals.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "python/src/gil.h"

namespace halmoe::python {
namespace {

thread_local int paused_calls = 0;

}  // namespace

bool run_signal_handlers() {
  // Only the main thread runs handlers, so no other need wait for the GIL.
  if (syscall(SYS_gettid) != getpid()) return false;  // glibc 2.28 has no gettid.
  const GilHeld gil;
  ++paused_calls;
  const bool has_raised = PyErr_CheckSignals() != 0;
  --paused_calls;
  return has_raised;
}

int calls_paused_by_handlers() {
  return paused_calls;
}

}  // namespace halmoe::python
