// The inputs that tell a matmul kernel what to prefetch. Only its schedule reads them.
#pragma once

#include <array>

#include "schedules/cpu/prefetch.h"

namespace halmoe::generators {

using UpcomingInputs = std::array<Halide::GeneratorInput<int64_t>*, 5>;

/// Call it from `configure`.
UpcomingInputs add_upcoming(auto& generator) {
  const auto add = [&](const std::string& name) {
    return generator.template add_input<int64_t>("upcoming_" + name);
  };
  return {add("address"), add("run"), add("gap"), add("first"), add("count")};
}

inline schedules::cpu::Upcoming upcoming_of(const UpcomingInputs& inputs) {
  return {*inputs[0], *inputs[1], *inputs[2], *inputs[3], *inputs[4]};
}

}  // namespace halmoe::generators
