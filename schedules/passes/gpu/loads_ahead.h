// Where a step's copies look their addresses up in a table, loads those entries a step early. A
// producer would otherwise wait for memory twice in each step.
#pragma once

#include "schedules/passes/gpu/indices.h"
#include "schedules/passes/gpu/inline_ptx.h"

namespace halmoe::schedules::passes {

class LoadsAhead : public ir::IRMutator {
 public:
  LoadsAhead(std::string loop, Expr steps, InlinePtx& ptx)
      : loop_(std::move(loop)), steps_(std::move(steps)), ptx_(ptx) {}

  /// The loads in `copies` are of inputs, which nothing writes.
  ir::Stmt in_step(const ir::Stmt& copies) {
    const ir::Stmt replaced = mutate(copies);
    ir::Stmt body = ir::Block::make(load_for(min(variable(loop_) + 1, steps_ - 1)), replaced);
    for (const auto& [load, name] : names_)
      body = ir::LetStmt::make(name, ptx_.value(load.type(), "mov.b32 $r, " + name + ";"), body);
    if (!names_.empty()) ptx_.declare("ahead", static_cast<int>(names_.size()));
    return body;
  }

  ir::Stmt before_steps() { return ir::IfThenElse::make(steps_ > 0, load_for(0)); }

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Load* load) override {
    require_of_step(load->type == Int(32), "a table holds 32-bit integers", Expr(load));
    return variable(names_.try_emplace(load, text_of("ahead", names_.size())).first->second);
  }

 private:
  ir::Stmt load_for(const Expr& step) {
    std::vector all{ir::Evaluate::make(0)};
    for (const auto& [load, name] : names_)
      all.push_back(
          ptx_.statement("mov.b32 " + name + ", $0;", {ir::substitute(loop_, step, load)}));
    return ir::Block::make(all);
  }

  std::string loop_;
  Expr steps_;
  InlinePtx& ptx_;
  std::map<Expr, std::string, ir::IRDeepCompare> names_;
};

}  // namespace halmoe::schedules::passes
