// Where a generator applies its schedule, so that an experiment can put another in its place.
#pragma once

#include <Halide.h>

#ifdef HALMOE_EXPERIMENT
#include HALMOE_EXPERIMENT
#else

namespace halmoe::generators {

void schedule(Halide::Internal::AbstractGenerator& /*generator*/, const auto& written,
              auto&&... arguments) {
  written(arguments...);
}

}  // namespace halmoe::generators

#endif
