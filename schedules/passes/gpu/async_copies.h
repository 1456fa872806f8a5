// Parts one step into its copies to shared memory, as asynchronous instructions, and the rest.
#pragma once

#include "schedules/passes/gpu/box_copies.h"

namespace halmoe::schedules::passes {

/// The first threads of a block, which do all its copies.
inline constexpr int kCopyingThreads = 128;

class AsyncCopies : public BoxCopies {
 protected:
  /// Predicates take fewer instructions than branches, but more registers.
  AsyncCopies(const Stages& stages, bool are_guards_predicates, InlinePtx& ptx)
      : BoxCopies(stages, ptx), are_guards_predicates_(are_guards_predicates) {}

  struct Step {
    std::vector<ir::Stmt> copies;  ///< Into kStage.
    std::vector<ir::Stmt> rest;
  };

  /// What the copies need before the loop goes to `invariants`.
  Step part(const ir::For* loop, Invariants& invariants) {
    Step step;
    loop_ = loop->name;
    part(loop->body, invariants, step);
    require_of_step(!step.copies.empty() && !step.rest.empty(),
                    "a step copies its operands, and multiplies them", loop->body);
    return step;
  }

  static bool is_barrier(const ir::Stmt& statement) {
    const auto* evaluated = statement.as<ir::Evaluate>();
    return evaluated != nullptr &&
           ir::Call::as_intrinsic(evaluated->value, {ir::Call::gpu_thread_barrier}) != nullptr;
  }

 private:
  [[nodiscard]] bool writes_shared(const ir::Stmt& statement) const {
    struct Finder : ir::IRVisitor {
      std::set<std::string> names;

     protected:
      using IRVisitor::visit;
      void visit(const ir::Store* store) override { names.insert(store->name); }
    } finder;
    statement.accept(&finder);
    return finder.names.contains(shared());
  }

  void part(const ir::Stmt& statement, Invariants& invariants, Step& step) {
    if (is_barrier(statement)) return;
    if (const auto* block = statement.as<ir::Block>()) {
      part(block->first, invariants, step);
      part(block->rest, invariants, step);
    } else if (!writes_shared(statement)) {
      step.rest.push_back(mutate(statement));
    } else if (const auto* marker = statement.as<ir::ProducerConsumer>()) {
      part(marker->body, invariants, step);
    } else {
      require_of_step(step.rest.empty(), "a step starts with its copies", statement);
      step.copies.push_back(copies(statement, invariants, ir::const_true()));
    }
  }

  ir::Stmt copies(const ir::Stmt& statement, Invariants& invariants, const Expr& guards) {
    if (is_barrier(statement)) return ir::Evaluate::make(0);
    if (const auto* block = statement.as<ir::Block>()) {
      const ir::Stmt first = copies(block->first, invariants, guards);
      return ir::Block::make(first, copies(block->rest, invariants, guards));
    }
    if (const auto* let = statement.as<ir::LetStmt>()) {
      bind(let);
      return copies(let->body, invariants, guards);
    }
    if (const auto* branch = statement.as<ir::IfThenElse>()) {
      require_of_step(!branch->else_case.defined(), "a copy's guard has no else", statement);
      const Expr condition = spelt_out(branch->condition);
      const ir::Stmt body = copies(branch->then_case, invariants, guards && condition);
      return are_guards_predicates_ ? body
                                    : ir::IfThenElse::make(invariants.mutate(condition), body);
    }
    require_of_step(is_of_copying_threads(guards), "the first threads copy", statement);
    if (const auto* nest = statement.as<ir::For>()) {
      const ir::Stmt box = copy_box(nest, invariants);
      return are_guards_predicates_ ? ir::IfThenElse::make(invariants.mutate(guards), box) : box;
    }
    const auto* store = statement.as<ir::Store>();
    require_of_step(
        store != nullptr && store->name == shared() && ir::is_const_one(store->predicate),
        "a copy is a store to shared memory", statement);
    return copy(store, invariants, are_guards_predicates_ ? guards : ir::const_true());
  }

  [[nodiscard]] bool is_of_copying_threads(const Expr& guards) const {
    return threads().begin()->second == kCopyingThreads ||
           std::ranges::any_of(conjuncts_of(guards), [&](const Expr& guard) {
             return variables_of(guard) == std::set{thread_name()} &&
                    ir::can_prove(!guard || thread() < kCopyingThreads);
           });
  }

  static Expr first_of_chunk(const Expr& index, const Type& type) {
    const auto* ramp = index.as<ir::Ramp>();
    require_of_step(ramp != nullptr && ir::is_const_one(ramp->stride) &&
                        ramp->lanes * type.bytes() == kChunkBytes,
                    "a copy moves 16 contiguous bytes", index);
    return ramp->base * type.bytes();
  }

  ir::Stmt copy(const ir::Store* store, Invariants& invariants, const Expr& guard) {
    const Expr value = spelt_out(store->value);
    const auto* masked = value.as<ir::Select>();
    const auto* mask = masked != nullptr ? masked->condition.as<ir::Broadcast>() : nullptr;
    const bool is_masked = mask != nullptr && ir::is_const_zero(masked->false_value);
    const auto* load = (is_masked ? masked->true_value : value).as<ir::Load>();
    require_of_step(load != nullptr && load->param.defined() && ir::is_const_one(load->predicate),
                    "a copy takes a buffer's elements as they are, or zeros", value);

    const StageOffset to = stages_.offset(first_of_chunk(spelt_out(store->index), value.type()),
                                          kChunkBytes, {{thread_name(), kCopyingThreads}});
    const Sum from(first_of_chunk(load->index, value.type()));
    const auto moves = [&](const Expr& term) { return ir::expr_uses_var(term, loop_); };
    const Expr start = address_of(load->name) + from.part(Int(64), std::not_fn(moves));
    std::vector arguments{variable(kStage) + invariants.mutate(to.varying),
                          invariants.mutate(start + from.part(Int(64), moves))};
    arguments.push_back(is_masked ? select(invariants.mutate(mask->value), kChunkBytes, 0)
                                  : kChunkBytes);
    arguments.push_back(select(invariants.mutate(guard), 1, 0));
    return ptx_.statement(
        text_of(".reg .pred p; setp.ne.s32 p,$3,0; @p cp.async.cg.shared.global [$0+", to.constant,
                "],[$1+", from.constant, "],16", is_masked ? ",$2;" : ";"),
        arguments);
  }

  bool are_guards_predicates_;
  std::string loop_;
};

}  // namespace halmoe::schedules::passes
