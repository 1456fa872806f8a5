// What CUDA schedules need, and Halide has no directive for.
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
/// that is read or written in vectors, so each can move as integers of up to kVectorBytes. So can
/// those in shared memory that Halide knows to be aligned.
class WidenAccesses : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  bool is_dense(const auto* access) const {
    const auto* ramp = access->index.template as<ir::Ramp>();
    if (!ir::is_const_one(access->predicate) || ramp == nullptr ||
        !ir::is_const_one(ramp->stride)) {
      return false;
    }
    const auto [modulus, remainder] = access->alignment;
    return access->param.defined() ||
           (access->name == shared_ && modulus % ramp->lanes == 0 && remainder % ramp->lanes == 0);
  }

  ir::Stmt visit(const ir::Allocate* memory) override {
    if (memory->memory_type == MemoryType::GPUShared) shared_ = memory->name;
    return IRMutator::visit(memory);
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

 private:
  std::string shared_;
};

}  // namespace detail

/// The last step of every schedule.
inline void finish(Pipeline pipeline) {
  pipeline.add_custom_lowering_pass(new detail::DropTransfers);
  pipeline.add_custom_lowering_pass(new detail::WidenAccesses);
}

/// The same, for a pass that goes on to compile the kernel itself.
inline detail::ir::Stmt finished(const detail::ir::Stmt& pipeline) {
  return detail::WidenAccesses().mutate(detail::DropTransfers().mutate(pipeline));
}

/// Says that no two points of an update's domain write the same element. Halide cannot tell that of
/// a store through an index, and would refuse to reorder the loops or to run them in parallel.
inline void declare_disjoint(const Func& out, int update = 0) {
  for (detail::ir::Dim& loop : out.function().update(update).schedule().dims()) {
    if (loop.is_rvar()) loop.dim_type = detail::ir::DimType::PureRVar;
  }
}

}  // namespace halmoe::schedules::cuda
