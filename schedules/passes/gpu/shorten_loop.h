// Ends a loop where a guard on all that it leaves behind does. Halide cannot, if the bound is
// loaded.
#pragma once

#include "schedules/passes/gpu/indices.h"

namespace halmoe::schedules::passes {

class ShortenLoop : public KernelMutator {
 public:
  /// Only stores to what `outlives` an iteration count. Halide lifts allocations out of their
  /// loops, so the schedule has to say.
  ShortenLoop(std::string name, std::function<bool(const ir::Store*)> outlives)
      : name_(std::move(name)), outlives_(std::move(outlives)) {}

 protected:
  using KernelMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    if (!loop_.empty()) inner_.insert(loop->name);
    if (!is_named(loop, name_)) return KernelMutator::visit(loop);
    loop_ = loop->name;
    const ir::Stmt body = mutate(loop->body);
    require_of_step(!bound_.defined() || unguarded_ == nullptr,
                    "a guard that ends a loop must hold for all of it", ir::Stmt(unguarded_));
    loop_.clear();
    const Expr extent = bound_.defined() ? min(loop->extent, bound_ - loop->min) : loop->extent;
    return ir::For::make(loop->name, loop->min, extent, loop->for_type, Partition::Never,
                         loop->device_api, body);
  }

  ir::Stmt visit(const ir::IfThenElse* branch) override {
    if (loop_.empty() || branch->else_case.defined()) return KernelMutator::visit(branch);
    const bool was_bounded = is_bounded_;
    bool is_changed = false;
    Expr rest = ir::const_true();
    for (const Expr& term : conjuncts_of(spelt_out(branch->condition))) {
      if (is_bound(term)) {
        is_bounded_ = is_changed = true;
      } else {
        rest = ir::is_const_one(rest) ? term : rest && term;
      }
    }
    ir::Stmt body = mutate(branch->then_case);
    is_bounded_ = was_bounded;
    if (ir::is_const_one(rest)) return body;
    return ir::IfThenElse::make(is_changed ? rest : branch->condition, body);
  }

  ir::Stmt visit(const ir::Store* store) override {
    if (!loop_.empty() && !is_bounded_ && outlives_(store)) unguarded_ = store;
    return store;
  }

 private:
  /// Whether it says that the loop is below a bound, which is the same for the whole block.
  bool is_bound(const Expr& term) {
    const auto* below = term.as<ir::LT>();
    if (below == nullptr || !ir::equal(below->a, variable(loop_))) return false;
    for (const std::string& name : variables_of(below->b)) {
      if (name == loop_ || name == thread_name() || inner_.contains(name)) return false;
    }
    if (!bound_.defined()) bound_ = below->b;
    return ir::equal(bound_, below->b) || ir::can_prove(bound_ == below->b);
  }

  std::string name_;
  std::function<bool(const ir::Store*)> outlives_;
  std::string loop_;
  std::set<std::string> inner_;
  Expr bound_;
  bool is_bounded_ = false;
  const ir::Store* unguarded_ = nullptr;
};

}  // namespace halmoe::schedules::passes
