// vdpbf16ps, which multiplies two depths of bfloat16 at once. A register tile is 6 rows by 64
// columns.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu::bf16_dot {

extern const MatmulPath kOnPairPanels;

}  // namespace halmoe::internal::cpu::bf16_dot
