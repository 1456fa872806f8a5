// The layout of shared memory, which is a ring of stages. Each holds one step's operands.
#pragma once

#include "schedules/passes/gpu/indices.h"

namespace halmoe::schedules::passes {

inline constexpr int kLineBytes = 128;
inline constexpr int kChunkBytes = 16;
/// The swizzle repeats after eight lines.
inline constexpr int kSwizzleBytes = 8 * kLineBytes;

/// The address of the stage that a step reads, which the ring binds.
inline constexpr const char* kStage = "stage";

/// A place in a stage. The constant goes into the instruction, where it takes no register.
struct StageOffset {
  Expr varying;
  int constant;
};

struct Stages {
  int count;
  int used_bytes;
  /// A stage starts with this many bytes that tensor cores read. They are lines of eight chunks,
  /// which are swizzled by the line's number, to spread the banks.
  int swizzled_bytes;
  /// What a stage's address is a multiple of.
  int alignment;

  [[nodiscard]] int bytes() const { return (used_bytes + alignment - 1) / alignment * alignment; }

  /// Where an access of `width` bytes lies, for the byte that it has in Halide's own layout.
  [[nodiscard]] StageOffset offset(const Expr& byte, int width, const Extents& threads) const {
    const Sum sum(byte);
    const int constant = static_cast<int>(sum.constant);
    // The values of a look-up's index cannot be listed.
    if (ir::can_prove(byte >= swizzled_bytes && byte % width == 0))
      return {sum.varying(), constant};
    const std::set<int> all = Sum::values_of(sum.varying() + constant, threads);
    require_of_step(std::ranges::all_of(all, [&](int at) { return at % width == 0; }),
                    "an access to shared memory is aligned", byte);
    if (*all.begin() >= swizzled_bytes) return {sum.varying(), constant};
    require_of_step(*all.rbegin() < swizzled_bytes, "an access is to one operand", byte);
    const Expr near = sum.varying() + constant % kSwizzleBytes;
    return {near ^ ((near >> 3) & (7 * kChunkBytes)), constant / kSwizzleBytes * kSwizzleBytes};
  }
};

}  // namespace halmoe::schedules::passes
