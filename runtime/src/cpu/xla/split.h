// Runs transfers on every core.
#pragma once

#include "runtime/src/cpu/xla/transfer.h"

namespace halmoe::internal::xla {

/// Shares a transfer among the cores, so that each element is written by one, in order.
void run(const Executor& executor, const Transfer& transfer, const Mover& mover);

/// Copies a box of this shape, which is not empty. The dtypes are as for a Mover.
void copy_box(const Executor& executor, const Dims& shape, const Strided& from, const Strided& to);

}  // namespace halmoe::internal::xla
