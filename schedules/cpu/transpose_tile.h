// The size that the transpose's schedule and its wrapper must agree on. No Halide here.
#pragma once

namespace halmoe::schedules::cpu {

inline constexpr int kTransposeTile = 8;

}  // namespace halmoe::schedules::cpu
