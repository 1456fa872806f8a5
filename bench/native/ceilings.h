// The limits of the machine, measured on a Context's threads and instruction set.
#pragma once

#include <algorithm>
#include <chrono>

#include "halmoe/context.h"

namespace halmoe::bench {

/// What a call must do at the least.
struct Work {
  double flops = 0;
  double bytes = 0;
  bool is_bfloat16 = false;  ///< Both factors of its products are.
};

struct Ceilings {
  double flops_per_second;
  double bfloat16_flops_per_second;  ///< The same, unless a matrix unit is in use.
  double bytes_per_second;

  /// The roofline time.
  [[nodiscard]] double seconds_for(const Work& work) const {
    const double rate = work.is_bfloat16 ? bfloat16_flops_per_second : flops_per_second;
    return std::max(work.flops / rate, work.bytes / bytes_per_second);
  }
};

/// The best of several tries at products of random numbers in registers, and at reading 1 GiB.
Ceilings measure_ceilings(Context& context);

double seconds_of(const auto& run) {
  const auto start = std::chrono::steady_clock::now();
  run();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace halmoe::bench
