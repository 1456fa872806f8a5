// Runs Python's signal handlers during a long call, so that Ctrl-C stops it.
#pragma once

namespace halmoe::python {

/// Call it without the GIL. True if a handler raised, and its exception is then set.
bool run_signal_handlers();

/// How many of this thread's calls are waiting for a handler to return.
int calls_paused_by_handlers();

}  // namespace halmoe::python
