// Keeps what a block computes in named registers. Halide would give every thread a copy of the
// whole block's values, and cannot read those of another thread.
#pragma once

#include "schedules/passes/gpu/inline_ptx.h"
#include "schedules/passes/gpu/stages.h"

namespace halmoe::schedules::passes {

/// An allocation of 32-bit values whose outermost axis is the thread.
struct ThreadRegisters {
  std::string stem;
  int count;  ///< In each thread.

  static ThreadRegisters of(const ir::Allocate* memory, int threads) {
    require_of_step(memory->type.bits() == 32 && memory->constant_allocation_size() % threads == 0,
                    "registers are words, and as many in every thread", memory->name);
    return {ir::replace_all(ir::replace_all(memory->name, ".", "_"), "$", "_") + "_",
            memory->constant_allocation_size() / threads};
  }

  [[nodiscard]] std::string operator[](int number) const { return text_of(stem, number); }
};

class UseThreadRegisters : public KernelMutator {
 public:
  UseThreadRegisters(int threads, const Stages& stages, InlinePtx& ptx)
      : thread_count_(threads), stages_(stages), ptx_(ptx) {}

 protected:
  using KernelMutator::visit;

  ir::Stmt visit(const ir::Allocate* memory) override {
    if (memory->memory_type != MemoryType::Register) return KernelMutator::visit(memory);
    const ThreadRegisters& own = registers_[memory->name] =
        ThreadRegisters::of(memory, thread_count_);
    ptx_.declare(own.stem, own.count);
    return mutate(memory->body);
  }

  ir::Stmt visit(const ir::Free* memory) override {
    return registers_.contains(memory->name) ? ir::Evaluate::make(0) : ir::Stmt(memory);
  }

  /// Registers have no addresses. Where a loop picks among them, each iteration starts by moving
  /// its own to fixed ones.
  ir::Stmt visit(const ir::For* loop) override {
    if (loop->for_type != ir::ForType::Serial) return KernelMutator::visit(loop);
    const Expr most = ir::find_constant_bound(loop->min + loop->extent, ir::Direction::Upper);
    Picks outer = std::exchange(picks_, {loop->name, most, loop});
    ir::Stmt body = mutate(loop->body);
    Picks own = std::exchange(picks_, outer);
    if (!own.names.empty()) {
      ptx_.declare(own.stem, static_cast<int>(own.names.size()));
      body =
          ir::Block::make(ptx_.statement(switch_of("$0", own.moves), {variable(loop->name)}), body);
    }
    own.first_loads.push_back(ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                                            loop->partition_policy, loop->device_api, body));
    return ir::Block::make(own.first_loads);
  }

  Expr visit(const ir::Load* load) override {
    require_of_step(load->name != shared(), "shared memory is read into registers", Expr(load));
    if (!registers_.contains(load->name)) return KernelMutator::visit(load);
    require_of_step(load->type.is_scalar() && ir::is_const_one(load->predicate),
                    "registers are read one by one", Expr(load));
    const ThreadRegisters& own = registers_.at(load->name);
    const Expr index = spelt_out(load->index);
    const bool is_picked = ir::expr_uses_var(index, picks_.loop);
    const Expr first = ir::substitute(picks_.loop, 0, index);
    const Place place = place_of(own, first);
    const std::string name = is_picked ? picked(own, index, place.number) : own[place.number];
    if (!place.lane.defined()) return ptx_.value(load->type, "mov.b32 $r, " + name + ";");
    return ptx_.value(load->type, "shfl.sync.idx.b32 $r, " + name + ", $0, 31, -1;", {place.lane});
  }

  ir::Stmt visit(const ir::Store* store) override {
    if (!registers_.contains(store->name)) return KernelMutator::visit(store);
    picks_.written.insert(registers_.at(store->name).stem);
    const ThreadRegisters& own = registers_.at(store->name);
    const int lanes = store->value.type().lanes();
    const std::optional<int> first = own_number(own, first_lane(store->index));
    require_of_step(first && *first + lanes <= own.count && ir::is_const_one(store->predicate),
                    "a thread writes only its own registers", ir::Stmt(store));
    std::vector<std::string> names(lanes);
    for (int lane = 0; lane < lanes; ++lane) names[lane] = own[first.value_or(0) + lane];
    const auto* load = store->value.as<ir::Load>();
    if (load != nullptr && load->name == shared() && ir::is_const_one(load->predicate)) {
      const StageOffset at = stages_.offset(first_lane(load->index) * 4, 4 * lanes, threads());
      return ptx_.statement(text_of("ld.shared", lanes > 1 ? text_of(".v", lanes) : "", ".b32 ",
                                    vector_of(names), ", [$0+", at.constant, "];"),
                            {variable(kStage) + mutate(at.varying)});
    }
    if (lanes == 4 && load != nullptr && load->param.defined() && ir::is_const_one(load->predicate))
      return loaded_ahead(load, names);
    require_of_step(lanes == 1, "only a load fills several registers", ir::Stmt(store));
    return ptx_.statement("mov.b32 " + names.front() + ", $0;", {mutate(store->value)});
  }

 private:
  struct Picks {
    std::string loop;
    Expr iterations;
    const ir::For* node = nullptr;
    std::string stem = ir::replace_all(ir::unique_name("picked"), "$", "") + "_";
    std::vector<std::string> moves;                        ///< By iteration.
    std::map<Expr, std::string, ir::IRDeepCompare> names;  ///< By what they hold.
    std::set<std::string> written;
    std::vector<ir::Stmt> first_loads;  ///< For the first iteration, before the loop.
  };

  [[nodiscard]] Expr first_lane(const Expr& index) const {
    Expr spelt = spelt_out(index);
    if (spelt.type().is_scalar()) return spelt;
    const auto* ramp = spelt.as<ir::Ramp>();
    require_of_step(ramp != nullptr && ir::is_const_one(ramp->stride), "vectors are dense", index);
    return ramp->base;
  }

  /// Each iteration loads the next one's vector of an input, so that none waits for memory.
  ir::Stmt loaded_ahead(const ir::Load* load, const std::vector<std::string>& names) {
    const ir::For* loop = picks_.node;
    require_of_step(loop != nullptr && ir::is_positive_const(loop->extent),
                    "a loop of a fixed length loads an input's vectors", Expr(load));
    std::string moves;
    std::vector<std::string> ahead;
    for (const std::string& name : names) {
      ptx_.declare(name + "_ahead", 1);
      moves += text_of("mov.b32 ", name, ",", ahead.emplace_back(name + "_ahead0"), ";");
    }
    // The assembler would move a load that is marked read-only down to where it is used.
    const auto load_for = [&](const Expr& iteration, const std::string& before) {
      const Expr index = ir::substitute(loop->name, iteration, first_lane(load->index));
      return ptx_.statement(before + "ld.global.L2::256B.v4.b32 " + vector_of(ahead) + ",[$0];",
                            {address_of(load->name) + 4 * cast<int64_t>(mutate(index))});
    };
    picks_.first_loads.push_back(load_for(loop->min, ""));
    return load_for(min(variable(loop->name) + 1, loop->min + loop->extent - 1), moves);
  }

  [[nodiscard]] std::optional<int> own_number(const ThreadRegisters& own, const Expr& index) const {
    const auto number = Sum(index).minus(thread() * own.count).constant_over(threads());
    return number && *number >= 0 && *number < own.count ? number : std::nullopt;
  }

  /// `first` is the register of the loop's first iteration.
  std::string picked(const ThreadRegisters& own, const Expr& index, int first) {
    const Expr key = ir::Call::make(index.type(), own.stem, {index}, ir::Call::PureExtern);
    const auto [known, is_new] =
        picks_.names.try_emplace(key, text_of(picks_.stem, picks_.names.size()));
    const std::string& name = known->second;
    if (!is_new) return name;
    require_of_step(picks_.iterations.defined() && !picks_.written.contains(own.stem),
                    "a loop that picks registers is bounded, and does not write them", index);
    picks_.moves.resize(ir::as_const_int(picks_.iterations).value_or(0));
    for (int i = 0; i < std::ssize(picks_.moves); ++i) {
      const auto further = Sum(ir::substitute(picks_.loop, i, index))
                               .minus(ir::substitute(picks_.loop, 0, index))
                               .constant_over(threads());
      const int number = first + further.value_or(own.count);
      require_of_step(number >= 0 && number < own.count,
                      "a loop picks among one thread's registers", index);
      picks_.moves[i] += text_of("mov.b32 ", name, ",", own[number], ";");
    }
    return name;
  }

  struct Place {
    int number;
    Expr lane;  ///< Unless it is the thread's own.
  };

  [[nodiscard]] Place place_of(const ThreadRegisters& own, const Expr& index) const {
    if (const auto number = own_number(own, index)) return {*number};
    const Sum sum(index);
    const Expr at = sum.varying() + static_cast<int>(sum.constant);
    const std::set<int> numbers = Sum::values_of(at % own.count, threads());
    require_of_step(numbers.size() == 1 && Sum::values_of(at / own.count / 32 - thread() / 32,
                                                          threads()) == std::set{0},
                    "a warp exchanges one register among its lanes", index);
    return {*numbers.begin(), ir::simplify(at / own.count)};
  }

  int thread_count_;
  Stages stages_;
  InlinePtx& ptx_;
  std::map<std::string, ThreadRegisters> registers_;
  Picks picks_;
};

}  // namespace halmoe::schedules::passes
