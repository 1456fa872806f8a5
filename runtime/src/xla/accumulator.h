// Sums and products of half-precision data, which must round only once.
#pragma once

#include "runtime/src/core/call.h"
#include "runtime/src/xla/transfer.h"

namespace halmoe::internal::xla {

/// A float32 copy of the part of an operand that the windows touch.
///
/// Picture the operand packed so that each window is as short a stretch of memory as it can be.
/// Where the windows could cover most of that, all of it is held. Otherwise the gaps between the
/// stretches are closed up, and each window has a *slot* that says where it then starts.
class Accumulator {
 public:
  /// Takes all the workspace that it needs. Neither the operand nor the sequence may be empty.
  Accumulator(Call& call, const Windows& windows);

  /// Combines the windows of `updates` into `out`.
  void reduce(const Executor& executor, ReduceMode mode, const Strided& updates,
              const Strided& out) const;

 private:
  struct Stretch {
    int64_t start;
    int64_t vector;
  };

  void assign_slots(const Transfer& into_packed) const;

  const Windows& windows_;
  Dims packed_shape_;
  Strided packed_;
  /// From a window's first element to its last, when packed.
  int64_t stretch_length_ = 1;
  /// By index vector; empty if all of the packed operand is held.
  std::span<int64_t> slots_;
  std::span<Stretch> stretches_;
};

}  // namespace halmoe::internal::xla
