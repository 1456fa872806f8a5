// Intel's matrix units, on bfloat16. The micro-kernel is 32 rows by 32 columns, and 32 deep.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu::amx {

extern const MatmulPath kOnPairPanels;
/// For bfloat16 weights that are not packed yet.
extern const MatmulPath kOnUnpackedPairs;
extern const MatmulPath kOnFloatsInPlace;
/// Decodes a tile at a time to pair panels.
extern const MatmulPath kOnBlockPanels;

}  // namespace halmoe::internal::cpu::amx
