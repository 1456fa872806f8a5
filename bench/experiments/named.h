// A generator's `schedule`, replaced by the one in the file HALMOE_NAMED_SCHEDULE.
#pragma once

#include <Halide.h>

#include <cstdio>
#include <cstdlib>

#include HALMOE_NAMED_SCHEDULE

namespace halmoe::generators {

/// A generator that went around `schedule` would have its default timed under another name.
struct RequireUse {
  bool is_used = false;

  ~RequireUse() {
    if (is_used) return;
    std::fputs(
        "Error: the named schedule was not applied. It must take the default's arguments, "
        "which the generator must pass through schedule().\n",
        stderr);
    std::_Exit(1);
  }
};

inline RequireUse named_schedule;

void schedule(Halide::Internal::AbstractGenerator& /*generator*/, const auto& /*written*/,
              auto&&... arguments) {
  // The file's other generators come here too, with other arguments, but are never run.
  if constexpr (requires { schedules::named::schedule(arguments...); }) {
    schedules::named::schedule(arguments...);
    named_schedule.is_used = true;
  }
}

}  // namespace halmoe::generators
