// Intel's matrix units, on bfloat16. The micro-kernel is 16 rows by 32 columns, and 32 deep.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu::amx {

extern const MatmulPath kOnPairPanels;
extern const MatmulPath kOnFloatsInPlace;
/// Decodes a tile at a time to pair panels.
extern const MatmulPath kOnBlockPanels;

}  // namespace halmoe::internal::cpu::amx
