// The last step of every CUDA schedule: two things that Halide has no directive for.
#pragma once

#include <Halide.h>

#include "layouts/cuda_sizes.h"

namespace halmoe::schedules::cuda {

using namespace Halide;
using namespace layouts::cuda;

namespace detail {

namespace ir = Halide::Internal;

/// Buffers are on the device already, so Halide's record of where each one is current can go, and
/// with it the need for its runtime.
class DropTransfers : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  Expr visit(const ir::Call* call) override {
    const bool is_transfer =
        call->name == "halide_copy_to_device" || call->name == ir::Call::buffer_set_device_dirty;
    return is_transfer ? ir::make_zero(call->type) : IRMutator::visit(call);
  }
};

/// Halide moves vectors of 16-bit elements two bytes at a time. The wrapper has aligned every row
/// that is read or written in vectors, so each can move as integers of up to kVectorBytes.
class WidenAccesses : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  static bool is_dense(const auto* access) {
    const auto* ramp = access->index.template as<ir::Ramp>();
    return access->param.defined() && ir::is_const_one(access->predicate) && ramp != nullptr &&
           ir::is_const_one(ramp->stride);
  }

  Expr visit(const ir::Load* load) override {
    if (!is_dense(load)) return IRMutator::visit(load);
    const int lanes = std::min(load->type.lanes(), kVectorBytes / load->type.bytes());
    const Expr first = mutate(load->index.as<ir::Ramp>()->base) / lanes;
    std::vector<Expr> pieces(load->type.lanes() / lanes);
    for (int piece = 0; piece < std::ssize(pieces); ++piece) {
      const Expr bits = ir::Load::make(UInt(lanes * load->type.bits()), load->name, first + piece,
                                       load->image, load->param, ir::const_true(), {});
      pieces[piece] = reinterpret(load->type.with_lanes(lanes), bits);
    }
    return ir::Shuffle::make_concat(pieces);
  }

  ir::Stmt visit(const ir::Store* store) override {
    if (!is_dense(store)) return IRMutator::visit(store);
    const Type type = store->value.type();
    return ir::Store::make(store->name,
                           reinterpret(UInt(type.lanes() * type.bits()), mutate(store->value)),
                           mutate(store->index.as<ir::Ramp>()->base) / type.lanes(), store->param,
                           ir::const_true(), {});
  }
};

}  // namespace detail

inline void finish(Pipeline pipeline) {
  pipeline.add_custom_lowering_pass(new detail::DropTransfers);
  pipeline.add_custom_lowering_pass(new detail::WidenAccesses);
}

}  // namespace halmoe::schedules::cuda
