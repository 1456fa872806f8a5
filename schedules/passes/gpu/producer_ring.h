// The ring on Hopper. A further group of warps does the copies and nothing else, so it runs on into
// a block's next tile while the others finish this one. Each stage has two barriers: one says that
// it is full, and one that it is read.
#pragma once

#include "schedules/passes/gpu/loads_ahead.h"
#include "schedules/passes/gpu/ring.h"

namespace halmoe::schedules::passes {

class ProducerRing : public Ring {
 public:
  /// The warps that multiply get the registers that a producer's threads do not.
  ProducerRing(const Stages& stages, int producer_registers, InlinePtx& ptx)
      : Ring(stages, /*is_wgmma=*/true, /*are_guards_predicates=*/producer_registers > 64, ptx),
        producer_registers_(producer_registers) {
    ptx.declare("position", 3);
  }

 protected:
  using Ring::visit;

  [[nodiscard]] int barriers() const override { return 2 * stages_.count; }

  ir::Stmt visit(const ir::For* loop) override {
    if (loop->for_type != ir::ForType::GPUThread) return Ring::visit(loop);
    const auto body_for = [&](bool is_producer) {
      is_producer_ = is_producer;
      return Ring::visit(loop).template as<ir::For>()->body;
    };
    const ir::Stmt consumer = body_for(false);
    const ir::Stmt producer = ir::substitute(loop->name, thread() & (kCopyingThreads - 1),
                                             OnlySteps().mutate(body_for(true)));
    const int consumers = threads().begin()->second;
    const int teams = consumers / kCopyingThreads;
    const int at_launch = 512 / (teams + 1) / 8 * 8;
    const int consumer_registers = (at_launch * (teams + 1) - producer_registers_) / teams / 8 * 8;
    std::string start;
    for (int stage = 0; stage < stages_.count; ++stage) {
      start += text_of("mbarrier.init.shared.b64 [ring+", barrier(kFull, stage), "], ",
                       kCopyingThreads, "; mbarrier.init.shared.b64 [ring+", barrier(kRead, stage),
                       "], ", consumers, ";");
    }
    start += kFenceForWgmma;
    // Through a shuffle, so that the assembler knows that a warp takes one branch.
    const Expr first = ptx_.of_first_lane(thread());
    const auto with_registers = [&](const char* change, int count, const ir::Stmt& body) {
      return ir::Block::make(
          ptx_.statement(text_of("setmaxnreg.", change, ".sync.aligned.u32 ", count, ";")), body);
    };
    const ir::Stmt body =
        ir::Block::make({ir::IfThenElse::make(thread() == 0, ptx_.statement(start)),
                         ptx_.statement(text_of("mov.b32 ", kNumber, ", 0; mov.b32 ", kPhase,
                                                ", 0; mov.b32 ", kPrevious, ", 0; bar.sync 0;")),
                         ir::IfThenElse::make(
                             first < consumers, with_registers("inc", consumer_registers, consumer),
                             with_registers("dec", producer_registers_, producer))});
    return ir::For::make(loop->name, 0, consumers + kCopyingThreads, loop->for_type,
                         loop->partition_policy, loop->device_api, body);
  }

  ir::Stmt visit(const ir::Evaluate* statement) override {
    if (!ir::equal(ir::Stmt(statement), earlier_stages_are_read())) return Ring::visit(statement);
    ++releases_;
    return ir::IfThenElse::make(step_ > 0, release());
  }

  ir::Stmt visit(const ir::IfThenElse* branch) override {
    const int before = releases_;
    ir::Stmt visited = Ring::visit(branch);
    require_of_step(releases_ == before, "every thread takes every step", branch->condition);
    return visited;
  }

  ir::Stmt pipelined(const ir::For* loop) override {
    step_ = variable(loop->name);
    Invariants invariants(loop->name);
    const Step parts = part(loop, invariants);
    const Expr steps = variable("steps");
    const auto each_step = [&](const std::vector<ir::Stmt>& body) {
      return serially(loop->name, steps,
                      ir::Block::make(in_stage(stage_number(), ir::Block::make(body)), advance()));
    };
    ir::Stmt all;
    if (is_producer_) {
      const ir::Stmt filled =
          at_barrier(kFull, kNumber, "cp.async.mbarrier.arrive.noinc.shared.b64 [barrier];");
      LoadsAhead loads(loop->name, steps, ptx_);
      const ir::Stmt copies = ir::LetStmt::make(
          kFullBarrier, variable("ring") + barrier(kFull, 0) + stage_number() * kBarrierBytes,
          loads.in_step(ir::Block::make(parts.copies)));
      all = invariants.around(
          ir::Block::make(loads.before_steps(), each_step({await(kRead), copies, filled})));
    } else {
      all = ir::Block::make({each_step({await(kFull), ir::Block::make(parts.rest)}),
                             await_products(), ir::IfThenElse::make(steps > 0, release())});
    }
    return ir::ProducerConsumer::make_produce(kStepLoop,
                                              ir::LetStmt::make("steps", loop->extent, all));
  }

 private:
  enum Barrier : std::uint8_t { kFull, kRead };
  /// A thread's place in the ring, which goes on from tile to tile.
  static constexpr const char* kNumber = "position0";
  static constexpr const char* kPhase = "position1";
  static constexpr const char* kPrevious = "position2";

  /// Leaves the loops around the steps, and names, which LLVM drops where nothing uses them.
  class OnlySteps : public ir::IRMutator {
   protected:
    using IRMutator::visit;
    ir::Stmt visit(const ir::ProducerConsumer* marker) override {
      return marker->name == kStepLoop ? ir::Stmt(marker) : mutate(marker->body);
    }
    ir::Stmt visit(const ir::Block* block) override {
      const ir::Stmt first = kept(block->first);
      return ir::Block::make(first, kept(block->rest));
    }

   private:
    ir::Stmt kept(const ir::Stmt& statement) {
      struct Finder : ir::IRVisitor {
        bool is_found = false;

       protected:
        using IRVisitor::visit;
        void visit(const ir::ProducerConsumer* marker) override {
          is_found = is_found || marker->name == kStepLoop;
          IRVisitor::visit(marker);
        }
      } finder;
      statement.accept(&finder);
      return finder.is_found ? mutate(statement) : ir::Evaluate::make(0);
    }
  };

  [[nodiscard]] int barrier(Barrier which, int stage) const {
    return stages_.count * stages_.bytes() + (which * stages_.count + stage) * kBarrierBytes;
  }

  Expr stage_number() { return ptx_.value(Int(32), text_of("mov.b32 $r, ", kNumber, ";")); }

  ir::Stmt at_barrier(Barrier which, const char* stage, const std::string& instruction) {
    return ptx_.statement(
        text_of(".reg .b32 barrier; mad.lo.u32 barrier, ", stage, ", ", kBarrierBytes,
                ", $0; add.u32 barrier, barrier, ", barrier(which, 0), "; ", instruction),
        {variable("ring")});
  }

  /// A new barrier counts as having finished the phase before its first, so no stage starts unread.
  ir::Stmt await(Barrier which) {
    return at_barrier(
        which, kNumber,
        text_of(".reg .pred is_over; .reg .b32 phase; xor.b32 phase, ", kPhase, ", ",
                which == kRead ? 1 : 0,
                "; again: mbarrier.try_wait.parity.shared.b64 is_over, [barrier], phase;"
                " @!is_over bra again;",
                which == kFull ? kFenceForWgmma : ""));
  }

  ir::Stmt release() {
    return at_barrier(kRead, kPrevious, "mbarrier.arrive.shared.b64 _, [barrier];");
  }

  ir::Stmt advance() {
    return ptx_.statement(text_of(".reg .pred wraps; mov.b32 ", kPrevious, ", ", kNumber,
                                  "; add.u32 ", kNumber, ", ", kNumber, ", 1; setp.eq.u32 wraps, ",
                                  kNumber, ", ", stages_.count, "; @wraps mov.b32 ", kNumber,
                                  ", 0; @wraps xor.b32 ", kPhase, ", ", kPhase, ", 1;"));
  }

  int producer_registers_;
  bool is_producer_ = false;
  int releases_ = 0;
  Expr step_;
};

}  // namespace halmoe::schedules::passes
