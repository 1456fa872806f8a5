// Fused multiply-adds in vector registers, which every CPU has. They round no activation.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu::fma {

inline constexpr std::string_view kName = "float32 multiply-adds";

extern const MatmulPath kOnPanels;
extern const MatmulPath kOnFloatsInPlace;
/// So that one copy of packed bfloat16 weights serves every type of `x`.
extern const MatmulPath kOnPairPanels;
extern const MatmulPath kOnBlockPanels;
extern const MatmulPath kOnBlocksInPlace;
/// Widens them to panels of float32.
extern const MatmulPath kOnRaggedBlocks;

}  // namespace halmoe::internal::cpu::fma
