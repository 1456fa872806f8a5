// Lets strided reads of a small array share one load. Halide reads the odd elements as the even
// ones of a load that starts one later, and loads that overlap keep the array out of registers.
#pragma once

#include "schedules/passes/tile_nest.h"

namespace halmoe::schedules::passes {

/// Moves the start of such a load back to a multiple of the stride. It reads the same elements.
class ShareLoads : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const ir::Shuffle* shuffle) override {
    // With one load under them, the slices of an interleaving cancel.
    if (shuffle->is_interleave()) return ir::simplify(IRMutator::visit(shuffle));
    const auto* load = shuffle->vectors.size() == 1 ? shuffle->vectors[0].as<ir::Load>() : nullptr;
    const auto* ramp = load != nullptr ? load->index.as<ir::Ramp>() : nullptr;
    const auto first = ramp != nullptr ? ir::as_const_int(ramp->base) : std::nullopt;
    if (!first || !ir::is_const_one(ramp->stride) || !ir::is_const_one(load->predicate) ||
        !shuffle->is_slice() || shuffle->slice_begin() != 0 || shuffle->slice_stride() < 2) {
      return IRMutator::visit(shuffle);
    }
    const int stride = shuffle->slice_stride();
    const int late = static_cast<int>(*first % stride);
    if (stride * shuffle->type.lanes() != ramp->lanes) return shuffle;
    const Expr index =
        ir::Ramp::make(ir::make_const(ramp->base.type(), *first - late), ramp->stride, ramp->lanes);
    const Expr shared = ir::Load::make(load->type, load->name, index, load->image, load->param,
                                       load->predicate, {});
    return ir::Shuffle::make_slice(shared, late, stride, shuffle->type.lanes());
  }
};

}  // namespace halmoe::schedules::passes
