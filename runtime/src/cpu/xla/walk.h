// Reads a transfer's index vectors, and lists its windows' runs for the kernels.
#pragma once

#include "runtime/src/cpu/xla/transfer.h"

namespace halmoe::internal::xla {

/// Moves every window in order, on this thread.
void walk(const Transfer& transfer, const Mover& mover);

/// Whether the transfer suits the kernel that adds scalars, which needs no lists.
bool has_scalar_path(const Transfer& transfer, const Mover& mover);

using Starts = std::array<int64_t, kMaxRank>;

/// Reads the index vector at `at`, and moves `at` to its window. False if the window is skipped.
bool locate(const Transfer& transfer, Position& at, Starts& starts);

}  // namespace halmoe::internal::xla
