// Reads a nest of loops that adds products to a thread's sums. The passes that derive from this
// prove that it is what their tensor-core instruction computes, and anything else stops the build.
#pragma once

#include "schedules/passes/gpu/thread_registers.h"

namespace halmoe::schedules::passes {

class SelectProduct : public KernelMutator {
 public:
  [[nodiscard]] int products() const { return products_; }

 protected:
  using KernelMutator::visit;

  /// The names and the extents of the nest's loops, from the outside in.
  using Loops = std::vector<std::pair<std::string, int>>;

  /// A `team` of threads multiplies together.
  SelectProduct(Loops loops, int threads, int team, DType type, const Stages& stages,
                InlinePtx& ptx)
      : type_(type),
        stages_(stages),
        ptx_(ptx),
        expected_(std::move(loops)),
        threads_(threads),
        team_(team) {}

  struct Nest {
    Extents extents;  ///< With the threads'.
    std::vector<Expr> loops;
    std::vector<Expr> guards;
    ThreadRegisters sums;
    Expr sum_index;
    std::array<Expr, 2> factors;  ///< As the 16 bits that are widened.
  };

  virtual ir::Stmt instructions_for(const Nest& nest) = 0;

  ir::Stmt visit(const ir::Allocate* memory) override {
    if (memory->memory_type == MemoryType::Register)
      registers_[memory->name] = ThreadRegisters::of(memory, threads_);
    return KernelMutator::visit(memory);
  }

  ir::Stmt visit(const ir::For* loop) override {
    if (is_named(loop, expected_.front().first)) return replaced(loop);
    ir::Stmt visited = KernelMutator::visit(loop);
    if (loop->for_type != ir::ForType::GPUThread) return visited;
    const ir::Stmt body = ir::LetStmt::make(kTeamStart, ptx_.of_first_lane(team_start()),
                                            visited.as<ir::For>()->body);
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         loop->partition_policy, loop->device_api, body);
  }

  ir::Stmt visit(const ir::IfThenElse* branch) override {
    if (is_guarded_loop(branch, expected_.front().first)) return replaced(branch);
    const int before = products_;
    ir::Stmt visited = KernelMutator::visit(branch);
    // A guard further out stays around the instructions, which all threads must run together.
    if (products_ > before && !threads().empty() &&
        variables_of(spelt_out(branch->condition)).contains(thread_name())) {
      require_none({branch->condition});
    }
    return visited;
  }

  /// The constant by which `index` exceeds `expected` in every thread and iteration.
  [[nodiscard]] std::optional<int> offset(const Nest& nest, const Expr& index,
                                          const Expr& expected) const {
    return Sum(spelt_out(index)).minus(expected).constant_over(nest.extents);
  }

  /// The first thread of a thread's team.
  [[nodiscard]] Expr team_start() const { return thread() / team_ * team_; }
  /// The same through a shuffle, so that the assembler knows that it holds for a whole warp.
  static Expr uniform_team_start() { return variable(kTeamStart); }

  /// Takes those of `guards` which say that `first` is below a bound that is the same for the whole
  /// block. Returns the least, or `most`.
  static Expr take_bound(const Nest& nest, std::vector<Expr>& guards, const Expr& first, int most) {
    const auto is_fixed = [&](const Expr& term) {
      return std::ranges::none_of(
          variables_of(term), [&](const std::string& name) { return nest.extents.contains(name); });
    };
    Expr least = most;
    std::erase_if(guards, [&](const Expr& guard) {
      const auto* below = guard.as<ir::LT>();
      if (below == nullptr) return false;
      const Sum bound = Sum(below->b).minus(below->a - first);
      const Expr fixed = bound.part(Int(32), is_fixed);
      const std::optional<int> rest = bound.minus(fixed).constant_over(nest.extents);
      if (rest) least = min(least, fixed + *rest);
      return rest.has_value();
    });
    return ir::simplify(least);
  }

  static void require_none(const std::vector<Expr>& guards) {
    for (const Expr& guard : guards)
      require_of_step(false, "a guard must hold for a whole instruction or not at all", guard);
  }

  [[nodiscard]] const ThreadRegisters& registers_of(const std::string& name) const {
    require_of_step(registers_.contains(name), "an operand is in registers", name);
    return registers_.at(name);
  }

  /// Of the sums and the two operands, as an instruction names them.
  [[nodiscard]] std::string types() const {
    return text_of(".f32.", ptx_name(type_), ".", ptx_name(type_));
  }

  /// Sets the 64-bit register `name` to the descriptor of swizzled lines, which start `byte`
  /// further on than the address in the register `start`.
  static std::string describe(const std::string& name, const std::string& start, int byte) {
    // All but the swizzle count chunks. Only a transposed operand has several panels of 64 lines.
    constexpr uint32_t kSwizzleOf128Bytes = 1U << 30;
    constexpr uint32_t kToNextPanel = (64 * kLineBytes / kChunkBytes) << 16;
    return text_of(".reg .b64 ", name, "; {.reg .b32 low; bfe.u32 low,", start,
                   ",4,14; add.u32 low,low,", kToNextPanel + byte / kChunkBytes, "; mov.b64 ", name,
                   ",{low,", kSwizzleOf128Bytes | (kSwizzleBytes / kChunkBytes), "};}");
  }

  DType type_;
  Stages stages_;
  InlinePtx& ptx_;

 private:
  static constexpr const char* kTeamStart = "team_start";

  ir::Stmt replaced(const ir::Stmt& statement) {
    Nest nest{.extents = threads()};
    read(statement, nest);
    ir::Stmt instructions = instructions_for(nest);
    ++products_;
    return instructions;
  }

  void read(const ir::Stmt& statement, Nest& nest) {
    if (const auto* let = statement.as<ir::LetStmt>()) {
      bind(let);
      return read(let->body, nest);
    }
    if (const auto* branch = statement.as<ir::IfThenElse>()) {
      require_of_step(!branch->else_case.defined(), "a guard has no else", statement);
      for (const Expr& guard : conjuncts_of(spelt_out(branch->condition)))
        nest.guards.push_back(guard);
      return read(branch->then_case, nest);
    }
    const std::size_t depth = nest.loops.size();
    if (const auto* loop = statement.as<ir::For>(); loop != nullptr && depth < expected_.size()) {
      const auto& [name, extent] = expected_[depth];
      require_of_step(is_named(loop, name) && ir::is_const_zero(loop->min) &&
                          ir::is_const(loop->extent, extent),
                      "a nest must loop over a thread's fragments", statement);
      nest.loops.push_back(variable(loop->name));
      nest.extents[loop->name] = extent;
      return read(loop->body, nest);
    }
    const auto* store = statement.as<ir::Store>();
    require_of_step(
        store != nullptr && ir::is_const_one(store->predicate) && depth == expected_.size(),
        "a nest must hold one store", statement);
    read_update(store, nest);
  }

  void read_update(const ir::Store* store, Nest& nest) const {
    const Expr value = ir::substitute_in_all_lets(store->value);
    const auto* sum = ir::Call::as_intrinsic(value, {ir::Call::strict_add});
    const auto* before = sum != nullptr ? sum->args[0].as<ir::Load>() : nullptr;
    const auto* product =
        sum != nullptr ? ir::Call::as_intrinsic(sum->args[1], {ir::Call::strict_mul}) : nullptr;
    require_of_step(before != nullptr && product != nullptr && before->name == store->name &&
                        offset(nest, before->index, spelt_out(store->index)) == 0,
                    "the update must be sum += left * right", value);
    nest.sums = registers_of(store->name);
    nest.sum_index = store->index;
    const Expr bits = ir::Variable::make(UInt(16), "*");
    const Expr widened = type_ == DType::bf16
                             ? reinterpret<float>(cast<uint32_t>(bits) * Expr(uint32_t{1} << 16))
                             : cast<float>(reinterpret(Float(16), bits));
    for (const int side : {0, 1}) {
      std::vector<Expr> found;
      require_of_step(ir::expr_match(widened, product->args[side], found),
                      "a factor is widened from the instruction's type", value);
      nest.factors.at(side) = found.front();
    }
  }

  Loops expected_;
  int threads_, team_;
  std::map<std::string, ThreadRegisters> registers_;
  int products_ = 0;
};

}  // namespace halmoe::schedules::passes
