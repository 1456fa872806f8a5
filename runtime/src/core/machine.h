// What this machine and the environment allow.
#pragma once

#include <optional>

#include "halmoe/context.h"
#include "layouts/features.h"

namespace halmoe::internal {

/// HALMOE_NUM_THREADS, or else the CPUs that affinity and the cgroup's quota leave.
int default_num_threads();

struct InstructionSet {
  Isa isa;
  layouts::Features features;  ///< All that kernels may use.
};

/// The best available instruction set under `cap`, or else under HALMOE_ISA.
InstructionSet choose_isa(std::optional<Isa> cap);

}  // namespace halmoe::internal
