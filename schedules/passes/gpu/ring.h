// Pipelines the loop over steps: its copies run ahead, into a ring of stages. The ring's barriers
// take the place of Halide's.
#pragma once

#include "schedules/passes/gpu/async_copies.h"

namespace halmoe::schedules::passes {

/// `wgmma` reads its stage after it is issued. The pass that selects it marks the place from which
/// on no earlier step's stage is read.
inline ir::Stmt earlier_stages_are_read() {
  return ir::Evaluate::make(
      ir::Call::make(Int(32), "earlier_stages_are_read", {}, ir::Call::Extern));
}

class Ring : public AsyncCopies {
 protected:
  using AsyncCopies::visit;

  Ring(const Stages& stages, bool is_wgmma, bool are_guards_predicates, InlinePtx& ptx)
      : AsyncCopies(stages, are_guards_predicates, ptx), is_wgmma_(is_wgmma) {}

  static constexpr int kBarrierBytes = 8;
  /// `wgmma` and the copy engine reach shared memory by another way than threads do.
  static constexpr const char* kFenceForWgmma = " fence.proxy.async.shared::cta;";

  virtual ir::Stmt pipelined(const ir::For* loop) = 0;
  [[nodiscard]] virtual int barriers() const { return 0; }

  ir::Stmt visit(const ir::Allocate* memory) override {
    ir::Stmt visited = AsyncCopies::visit(memory);
    if (memory->memory_type != MemoryType::GPUShared) return visited;
    require_of_step(memory->constant_allocation_size() * memory->type.bytes() == stages_.used_bytes,
                    "shared memory holds one step's operands", memory->extents.front());
    const int bytes = stages_.count * stages_.bytes() + barriers() * kBarrierBytes;
    return ir::Allocate::make(memory->name, memory->type, memory->memory_type,
                              {bytes / memory->type.bytes()}, memory->condition,
                              visited.as<ir::Allocate>()->body);
  }

  ir::Stmt visit(const ir::For* loop) override {
    if (!is_named(loop, kStepLoop)) return AsyncCopies::visit(loop);
    require_of_step(ir::is_const_zero(loop->min), "steps count from 0", loop->min);
    const ir::Stmt steps = pipelined(loop);
    has_passed_steps_ = true;
    return ir::LetStmt::make("ring", ptx_.shared_memory(), steps);
  }

  /// Without a wait before the sums are set, the assembler may take them to be in use, and then
  /// waits for every product.
  ir::Stmt visit(const ir::ProducerConsumer* marker) override {
    ir::Stmt visited = AsyncCopies::visit(marker);
    const bool is_of_sums = std::exchange(has_passed_steps_, false);
    return is_of_sums && is_wgmma_ ? ir::Block::make(await_products(), visited) : visited;
  }

  ir::Stmt visit(const ir::Evaluate* statement) override {
    return is_barrier(statement) ? ir::Evaluate::make(0) : ir::Stmt(statement);
  }

  ir::Stmt visit(const ir::Store* store) override {
    require_of_step(store->name != shared(), "only steps write shared memory", ir::Stmt(store));
    return store;
  }

  ir::Stmt await_products() { return ptx_.statement("wgmma.wait_group.sync.aligned 0;"); }

  ir::Stmt in_stage(const Expr& number, const ir::Stmt& body) {
    return ir::LetStmt::make(kStage, variable("ring") + number * stages_.bytes(), body);
  }

  static ir::Stmt serially(const std::string& loop, const Expr& count, const ir::Stmt& body) {
    return ir::For::make(loop, 0, max(count, 0), ir::ForType::Serial, Partition::Never,
                         DeviceAPI::None, body);
  }

  bool is_wgmma_;

 private:
  bool has_passed_steps_ = false;
};

/// Every warp copies and multiplies, with one barrier in each step.
class UniformRing : public Ring {
 public:
  UniformRing(const Stages& stages, layouts::cuda::TensorUnit unit, InlinePtx& ptx)
      : Ring(stages, unit == layouts::cuda::TensorUnit::wgmma, /*are_guards_predicates=*/true,
             ptx) {}

 protected:
  ir::Stmt pipelined(const ir::For* loop) override {
    Invariants invariants(loop->name);
    const Step parts = part(loop, invariants);
    const Expr step = variable(loop->name);
    const Expr steps = invariants.mutate(spelt_out(loop->extent));
    const Expr stage = cast<int>(cast<uint32_t>(step) % stages_.count);
    const int ahead = stages_.count - 1;
    // Even a group of no copies is counted, so that waits need not know where the steps end.
    const ir::Stmt fetch = ir::Block::make(
        ir::IfThenElse::make(step < steps, in_stage(stage, ir::Block::make(parts.copies))),
        ptx_.statement("cp.async.commit_group;"));
    // After the barrier, every warp is done with the stage that this step fetches into.
    const ir::Stmt body =
        ir::Block::make({ptx_.statement(text_of("cp.async.wait_group ", ahead - 1, ";",
                                                is_wgmma_ ? kFenceForWgmma : "", " bar.sync 0;")),
                         ir::substitute(loop->name, step + ahead, fetch),
                         in_stage(stage, ir::Block::make(parts.rest))});
    return invariants.around(
        ir::Block::make(serially(loop->name, ahead, fetch), serially(loop->name, steps, body)));
  }
};

}  // namespace halmoe::schedules::passes
