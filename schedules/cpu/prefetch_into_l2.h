// Sends the prefetches that earlier passes have written into L2, in place of L1.
#pragma once

#include "schedules/passes/prefetch.h"

namespace halmoe::schedules::passes {

#if HALIDE_VERSION_MAJOR == 21

class PrefetchIntoL2 : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    if (call->name != "llvm.prefetch.p0") return IRMutator::visit(call);
    return prefetch(call->args.front(), Cache::second);
  }
};

#endif

}  // namespace halmoe::schedules::passes
