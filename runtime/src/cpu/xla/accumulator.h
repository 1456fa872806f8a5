// Sums and products of half-precision data, which must round only once.
#pragma once

#include "runtime/src/core/call.h"
#include "runtime/src/cpu/xla/transfer.h"

namespace halmoe::internal::xla {

/// A float32 copy of the part of an operand that the windows touch.
///
/// Picture the operand packed so that each window is as short a stretch of memory as it can be.
/// One that slides along several axes is a stretch for each of its rows. Where the stretches could
/// cover most of the operand, all of it is held. Otherwise the gaps between them are closed up, and
/// each has a *slot* that says where it then starts.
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
    int64_t slot;
  };

  /// Makes a transfer count through the slots: by index vector, then by row.
  void number_slots(Transfer& transfer) const;
  void assign_slots(const Transfer& into_packed) const;

  const Windows& windows_;
  Dims packed_shape_;
  Strided packed_;
  /// The axes on which a window's stretches lie apart.
  Dims row_axes_;
  int64_t stretch_length_ = 1;
  /// By stretch; empty if all of the packed operand is held.
  std::span<int64_t> slots_;
  std::span<Stretch> stretches_;
};

}  // namespace halmoe::internal::xla
