// Leaves each thread just its own part of what a block keeps in registers, at fixed indices. Halide
// would give it the whole block's, which then lie in memory.
#pragma once

#include "schedules/passes/gpu/indices.h"

namespace halmoe::schedules::passes {

class KeepOwnRegisters : public KernelMutator {
 public:
  /// The outermost axis of each such allocation is the thread.
  explicit KeepOwnRegisters(int threads) : thread_count_(threads) {}

 protected:
  using KernelMutator::visit;

  ir::Stmt visit(const ir::Allocate* memory) override {
    if (memory->memory_type != MemoryType::Register) return KernelMutator::visit(memory);
    const int count = counts_[memory->name] = memory->constant_allocation_size() / thread_count_;
    return ir::Allocate::make(memory->name, memory->type, MemoryType::Stack, {count},
                              memory->condition, mutate(memory->body));
  }

  Expr visit(const ir::Load* load) override {
    if (!counts_.contains(load->name)) return KernelMutator::visit(load);
    return ir::Load::make(load->type, load->name, own_index(load), {}, {}, load->predicate, {});
  }

  ir::Stmt visit(const ir::Store* store) override {
    if (!counts_.contains(store->name)) return KernelMutator::visit(store);
    return ir::Store::make(store->name, mutate(store->value), own_index(store), {},
                           store->predicate, {});
  }

 private:
  Expr own_index(const auto* access) const {
    const int count = counts_.at(access->name);
    const int own =
        Sum(spelt_out(access->index)).minus(thread() * count).constant_over(threads()).value_or(-1);
    require_of_step(own >= 0 && own < count, "a thread touches only its own registers",
                    access->index);
    return own;
  }

  int thread_count_;
  std::map<std::string, int> counts_;
};

}  // namespace halmoe::schedules::passes
