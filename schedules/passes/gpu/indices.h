// What the passes over a kernel need in order to prove which element an index names.
#pragma once

#include <Halide.h>

#include <map>
#include <optional>
#include <set>
#include <string>

namespace halmoe::schedules::passes {

using namespace Halide;
namespace ir = Halide::Internal;

/// The names that a schedule gives the loop over steps of depth, and the loop inside a step.
inline constexpr const char* kStepLoop = "depth_step";
inline constexpr const char* kInStepLoop = "in_step";

void require_of_step(bool condition, const char* expectation, const auto& found) {
  _halide_user_assert(condition) << "cannot select a tensor-core instruction: " << expectation
                                 << ", but found\n"
                                 << found << "\n";
}

inline bool is_named(const ir::For* loop, const std::string& name) {
  return ir::ends_with(loop->name, "." + name);
}

/// Whether it is the loop of that name, under guards and names alone.
inline bool is_guarded_loop(const ir::Stmt& statement, const std::string& name) {
  if (const auto* let = statement.as<ir::LetStmt>()) return is_guarded_loop(let->body, name);
  if (const auto* branch = statement.as<ir::IfThenElse>())
    return !branch->else_case.defined() && is_guarded_loop(branch->then_case, name);
  const auto* loop = statement.as<ir::For>();
  return loop != nullptr && is_named(loop, name);
}

inline Expr variable(const std::string& name) {
  return ir::Variable::make(Int(32), name);
}

inline std::vector<Expr> conjuncts_of(const Expr& condition) {
  const auto* both = condition.as<ir::And>();
  if (both == nullptr) return {condition};
  std::vector<Expr> all = conjuncts_of(both->a);
  for (const Expr& term : conjuncts_of(both->b)) all.push_back(term);
  return all;
}

inline std::set<std::string> variables_of(const Expr& value) {
  struct Finder : ir::IRGraphVisitor {
    std::set<std::string> names;

   protected:
    using IRGraphVisitor::visit;
    void visit(const ir::Variable* found) override { names.insert(found->name); }
  } finder;
  value.accept(&finder);
  return finder.names;
}

/// Loops by name, and their extents. Each counts from 0.
using Extents = std::map<std::string, int>;

/// An index as a constant plus multiples of terms. Casts to 64 bits are seen through.
class Sum {
 public:
  explicit Sum(const Expr& index) { add(index, 1); }

  int64_t constant = 0;
  std::map<Expr, int64_t, ir::IRDeepCompare> terms;

  [[nodiscard]] Sum minus(const Expr& other) const {
    Sum difference = *this;
    difference.add(other, -1);
    return difference;
  }

  /// The terms that `is_wanted`, without the constant.
  [[nodiscard]] Expr part(Type type, const auto& is_wanted) const {
    Expr total = ir::make_zero(type);
    for (const auto& [term, times] : terms) {
      if (is_wanted(term)) total += cast(type, term) * ir::make_const(type, times);
    }
    return total;
  }
  [[nodiscard]] Expr varying() const {
    return part(Int(32), [](const Expr&) { return true; });
  }

  /// Its value, if that is the same in every iteration of `loops`.
  [[nodiscard]] std::optional<int> constant_over(const Extents& loops) const {
    // Terms that share no loop are tried apart.
    int64_t total = constant;
    for (auto rest = terms; !rest.empty();) {
      std::set<std::string> names = variables_of(rest.begin()->first);
      Expr joined = 0;
      for (std::size_t before = 0; before != rest.size();) {
        before = rest.size();
        for (auto term = rest.begin(); term != rest.end();) {
          const std::set<std::string> own = variables_of(term->first);
          const auto is_shared = [&](const std::string& name) { return names.contains(name); };
          if (!own.empty() && std::ranges::none_of(own, is_shared)) {
            ++term;
            continue;
          }
          names.insert(own.begin(), own.end());
          joined += cast<int>(term->first) * static_cast<int>(term->second);
          term = rest.erase(term);
        }
      }
      const std::set<int> all = values_of(joined, loops);
      if (all.size() != 1) return {};
      total += *all.begin();
    }
    return static_cast<int>(total);
  }

  /// All that `value` takes. It may depend on nothing but `loops`.
  static std::set<int> values_of(const Expr& value, const Extents& loops) {
    const Expr simple = ir::simplify(value);
    if (const auto number = ir::as_const_int(simple)) return {static_cast<int>(*number)};
    const std::set<std::string> names = variables_of(simple);
    require_of_step(!names.empty() && loops.contains(*names.begin()),
                    "an index depends on its loops alone", value);
    std::set<int> all;
    for (int i = 0; i < loops.at(*names.begin()); ++i)
      all.merge(values_of(ir::substitute(*names.begin(), i, simple), loops));
    return all;
  }

 private:
  void add(const Expr& value, int64_t times) {
    const auto* product = value.as<ir::Mul>();
    const auto* widened = value.as<ir::Cast>();
    if (const auto number = ir::as_const_int(value)) {
      constant += *number * times;
    } else if (const auto* sum = value.as<ir::Add>()) {
      add(sum->a, times);
      add(sum->b, times);
    } else if (const auto* difference = value.as<ir::Sub>()) {
      add(difference->a, times);
      add(difference->b, -times);
    } else if (const auto factor = product ? ir::as_const_int(product->b) : std::nullopt) {
      add(product->a, *factor * times);
    } else if (widened != nullptr && widened->value.type() == Int(32) && value.type() == Int(64)) {
      add(widened->value, times);
    } else {
      terms[value] += times;
      if (terms[value] == 0) terms.erase(value);
    }
  }
};

/// Knows the names that are bound around the node that it visits.
class KernelMutator : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::LetStmt* let) override {
    bind(let);
    return IRMutator::visit(let);
  }

  ir::Stmt visit(const ir::For* loop) override {
    if (loop->for_type == ir::ForType::GPUThread) {
      require_of_step(ir::is_const(loop->extent), "a block has a fixed size", loop->extent);
      threads_ = {{loop->name, static_cast<int>(ir::as_const_int(loop->extent).value_or(0))}};
    }
    return IRMutator::visit(loop);
  }

  ir::Stmt visit(const ir::Allocate* memory) override {
    if (memory->memory_type == MemoryType::GPUShared) shared_ = memory->name;
    return IRMutator::visit(memory);
  }

  void bind(const ir::LetStmt* let) {
    if (!threads_.empty()) lets_[let->name] = spelt_out(let->value);
  }

  /// With no names left but those of loops and parameters, and in terms that the simplifier knows.
  [[nodiscard]] Expr spelt_out(const Expr& value) const {
    return ir::lower_intrinsics(ir::substitute(lets_, ir::substitute_in_all_lets(value)));
  }

  /// The loop over a block's threads, once inside it.
  [[nodiscard]] const Extents& threads() const { return threads_; }
  [[nodiscard]] const std::string& thread_name() const { return threads_.begin()->first; }
  [[nodiscard]] Expr thread() const { return variable(thread_name()); }
  /// The one allocation into which Halide merges a block's shared memory.
  [[nodiscard]] const std::string& shared() const { return shared_; }

 private:
  std::map<std::string, Expr> lets_;
  Extents threads_;
  std::string shared_;
};

/// Names the parts of expressions that are the same in every iteration of a loop. Halide leaves
/// those that hold a load where they are, but the loads here are from inputs, which nothing writes.
class Invariants : public ir::IRMutator {
 public:
  explicit Invariants(std::string loop) : loop_(std::move(loop)) {}

  using IRMutator::mutate;

  Expr mutate(const Expr& value) override {
    if (ir::is_const(value)) return value;
    if (value.as<ir::Let>() != nullptr) return mutate(ir::substitute_in_all_lets(value));
    if (ir::expr_uses_var(value, loop_)) return IRMutator::mutate(value);
    const auto [entry, is_new] = names_.try_emplace(value, "");
    if (is_new) entry->second = ir::unique_name("invariant");
    return ir::Variable::make(value.type(), entry->second);
  }

  [[nodiscard]] ir::Stmt around(ir::Stmt body) const {
    for (const auto& [value, name] : names_) {
      body = ir::LetStmt::make(name, ir::common_subexpression_elimination(value), body);
    }
    return body;
  }

 private:
  std::string loop_;
  std::map<Expr, std::string, ir::IRDeepCompare> names_;
};

/// The address of a buffer on the device.
inline Expr address_of(const std::string& buffer) {
  return reinterpret<int64_t>(ir::Variable::make(Handle(), buffer));
}

}  // namespace halmoe::schedules::passes
