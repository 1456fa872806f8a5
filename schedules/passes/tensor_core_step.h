// Reads the loop over a tiled matmul's depth, and proves that one step of it is two copies to
// shared memory and a product that tensor cores compute. Anything else stops the build.
#pragma once

#include <Halide.h>

#include <array>
#include <map>
#include <string>
#include <vector>

#include "halmoe/dtype.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::schedules::passes {

using namespace Halide;
namespace ir = Halide::Internal;

/// The names that a schedule gives the loop over steps, and those in it, from the outside in.
inline constexpr const char* kStepLoop = "depth_step";
inline constexpr const char* kDownLoop = "down";
inline constexpr const char* kAcrossLoop = "across";
inline constexpr const char* kPairLoop = "pair";
inline constexpr const char* kInStepLoop = "in_step";

enum Side : std::uint8_t { kLeft, kRight };

/// What a schedule says that it has built.
struct TensorCoreKernel {
  layouts::cuda::TileShape shape;
  DType type;
  /// By Side: whether rows or columns are contiguous in shared memory, and not the depth.
  std::array<bool, 2> is_transposed;

  /// The rows of the left operand, or the columns of the right.
  [[nodiscard]] int extent(Side side) const { return side == kLeft ? shape.rows : shape.columns; }

  /// The corner of a thread's warp in the tile.
  [[nodiscard]] Expr warp_start(Side side, const Expr& thread) const {
    return side == kLeft ? thread / 32 * shape.warp_rows : 0;
  }

  /// The row or the column of a thread's first sum.
  [[nodiscard]] Expr thread_start(Side side, const Expr& thread) const {
    return warp_start(side, thread) + (side == kLeft ? thread % 32 / 4 : thread % 4 * 2);
  }
};

// This relies on how the release represents loops.
#if HALIDE_VERSION_MAJOR == 21

void require_of_step(bool condition, const char* expectation, const auto& found) {
  _halide_user_assert(condition) << "cannot select a tensor-core instruction: " << expectation
                                 << ", but found\n"
                                 << found << "\n";
}

using Lets = std::map<std::string, Expr>;

/// With no names left but those of loops and parameters, and in terms that the simplifier knows.
inline Expr spelt_out(const Expr& value, const Lets& lets) {
  return ir::lower_intrinsics(ir::substitute(lets, ir::substitute_in_all_lets(value)));
}

/// An index into shared memory or registers, whose 64-bit casts would hide it from the simplifier.
inline Expr in_32_bits(const Expr& index) {
  class Narrower : public ir::IRMutator {
   protected:
    using IRMutator::visit;
    Expr visit(const ir::Cast* widened) override { return cast<int32_t>(mutate(widened->value)); }
    Expr visit(const ir::IntImm* number) override { return static_cast<int>(number->value); }
  };
  return ir::simplify(Narrower().mutate(index));
}

class TensorCoreStep {
 public:
  /// Eight elements from a buffer, or zeros.
  struct Copy {
    Side side;
    Expr line, depth;  ///< Of the first element, in its operand.
    std::string source;
    Expr source_index;
    Expr is_read;
  };

  /// `lets` holds the spelt-out values of the names around the loop.
  TensorCoreStep(const TensorCoreKernel& kernel, const ir::For* loop, std::string thread, Lets lets)
      : kernel_(kernel), step_(loop->name), thread_(std::move(thread)), lets_(std::move(lets)) {
    require_of_step(ir::is_const_zero(loop->min), "steps must count from 0", loop->min);
    steps_ = spelt_out(loop->extent, lets_);
    read(loop->body);
    require_of_step(update_ != nullptr, "a step must update the sums", loop->body);
    for (const auto& [index, value] : staged_) read_copy(index, value);
    read_guards();
  }

  [[nodiscard]] const std::vector<Copy>& copies() const { return copies_; }
  /// The same for the whole block. Later steps would only fill shared memory that nothing reads.
  [[nodiscard]] const Expr& steps() const { return steps_; }
  /// Whether a step adds to this thread's sums. It is the same for a whole team of threads.
  [[nodiscard]] const Expr& is_multiplied() const { return is_multiplied_; }

 private:
  static constexpr int kDepth = layouts::cuda::kStepDepth;
  static constexpr int kLanes = layouts::cuda::kTileLanes;

  void read(const ir::Stmt& statement) {
    if (const auto* block = statement.as<ir::Block>()) {
      require_of_step(loops_.empty() && guards_.empty(), "a nest must hold one store", statement);
      read(block->first);
      read(block->rest);
    } else if (const auto* let = statement.as<ir::LetStmt>()) {
      lets_[let->name] = spelt_out(let->value, lets_);
      read(let->body);
    } else if (const auto* marker = statement.as<ir::ProducerConsumer>()) {
      read(marker->body);
    } else if (!is_barrier(statement)) {
      require_of_step(update_ == nullptr, "the update must end the step", statement);
      read_nest(statement);
    }
  }

  void read_nest(const ir::Stmt& statement) {
    if (const auto* branch = statement.as<ir::IfThenElse>()) {
      require_of_step(!branch->else_case.defined(), "a guard has no else", statement);
      add_guard(spelt_out(branch->condition, lets_));
      return read(branch->then_case);
    }
    if (const auto* loop = statement.as<ir::For>()) {
      enter(loop);
      return read(loop->body);
    }
    const auto* store = statement.as<ir::Store>();
    require_of_step(store != nullptr && ir::is_const_one(store->predicate),
                    "a step holds only copies and the update", statement);
    if (!loops_.empty()) return read_update(store);
    require_of_step(guards_.empty() && (shared_.empty() || shared_ == store->name),
                    "copies go to shared memory, unguarded", statement);
    shared_ = store->name;
    staged_.emplace_back(spelt_out(store->index, lets_), spelt_out(store->value, lets_));
  }

  static bool is_barrier(const ir::Stmt& statement) {
    const auto* evaluated = statement.as<ir::Evaluate>();
    return evaluated != nullptr &&
           ir::Call::as_intrinsic(evaluated->value, {ir::Call::gpu_thread_barrier}) != nullptr;
  }

  void add_guard(const Expr& condition) {
    const auto* both = condition.as<ir::And>();
    if (both == nullptr) return guards_.push_back(condition);
    add_guard(both->a);
    add_guard(both->b);
  }

  void enter(const ir::For* loop) {
    const std::array<std::pair<std::string, int>, 4> expected{
        {{kDownLoop, kernel_.shape.warp_rows / 8},
         {kAcrossLoop, kernel_.shape.columns / 8},
         {kPairLoop, 2},
         {kInStepLoop, kDepth}}};
    const auto& [name, extent] = expected.at(std::min(loops_.size(), expected.size() - 1));
    require_of_step(loops_.size() < expected.size() && ir::ends_with(loop->name, "." + name) &&
                        ir::is_const_zero(loop->min) && ir::is_const(loop->extent, extent),
                    "a nest must loop over a thread's fragments", ir::Stmt(loop));
    loops_.push_back(ir::Variable::make(Int(32), loop->name));
    ranges_.push(loop->name, ir::Interval(0, extent - 1));
  }

  /// The load that `factor` widens, if that is all it does.
  [[nodiscard]] const ir::Load* widened_load(const Expr& factor) const {
    const Expr bits = ir::Variable::make(UInt(16), "*");
    const Expr half = reinterpret(Float(16), bits);
    const Expr pattern = kernel_.type == DType::bf16
                             ? reinterpret<float>(cast<uint32_t>(bits) * Expr(uint32_t{1} << 16))
                             : cast<float>(half);
    std::vector<Expr> found;
    const auto* load = ir::expr_match(pattern, factor, found) ? found[0].as<ir::Load>() : nullptr;
    require_of_step(load != nullptr && load->name == shared_ && ir::is_const_one(load->predicate),
                    "a factor is a widened element of shared memory", factor);
    return load;
  }

  void read_update(const ir::Store* store) {
    update_ = store;
    require_of_step(loops_.size() == 4, "a nest must loop over a thread's fragments",
                    ir::Stmt(store));
    const Expr value = ir::substitute_in_all_lets(store->value);
    const auto* sum = ir::Call::as_intrinsic(value, {ir::Call::strict_add});
    const auto* before = sum != nullptr ? sum->args[0].as<ir::Load>() : nullptr;
    const auto* product =
        sum != nullptr ? ir::Call::as_intrinsic(sum->args[1], {ir::Call::strict_mul}) : nullptr;
    require_of_step(before != nullptr && product != nullptr && before->name == store->name,
                    "the update must be sum += left * right", value);

    const Expr thread = ir::Variable::make(Int(32), thread_);
    const std::array lines{kernel_.thread_start(kLeft, thread) + loops_[0] * 8,
                           kernel_.thread_start(kRight, thread) + loops_[1] * 8 + loops_[2]};
    for (const Expr& index : {store->index, before->index}) {
      require_of_step(offset_from(index, lines[kLeft] * kernel_.shape.columns + lines[kRight]) == 0,
                      "sums must lie in fragments", index);
    }
    for (const Side side : {kLeft, kRight}) {
      const Expr expected = kernel_.is_transposed[side]
                                ? loops_[3] * kernel_.extent(side) + lines[side]
                                : lines[side] * kDepth + loops_[3];
      starts_[side] = offset_from(widened_load(product->args[side])->index, expected);
    }
  }

  /// The constant by which `index` exceeds `expected` in every thread and iteration.
  [[nodiscard]] int offset_from(const Expr& index, const Expr& expected) const {
    const Expr difference = in_32_bits(spelt_out(index, lets_)) - expected;
    const std::optional<int64_t> offset = ir::as_const_int(in_thread(0, difference));
    for (int thread = 0; thread < kernel_.shape.threads(); ++thread) {
      require_of_step(offset && ir::is_const(in_thread(thread, difference), *offset),
                      "an element must be the one that the instruction takes", index);
    }
    return static_cast<int>(offset.value_or(0));
  }

  [[nodiscard]] Expr in_thread(int thread, const Expr& value) const {
    return ir::simplify(ir::substitute(thread_, thread, value), true, ranges_);
  }

  static Expr first_of_vector(const Expr& index) {
    const auto* ramp = index.as<ir::Ramp>();
    require_of_step(ramp != nullptr && ramp->lanes == kLanes && ir::is_const_one(ramp->stride),
                    "a copy moves 16 contiguous bytes", index);
    return ramp->base;
  }

  void read_copy(const Expr& index, const Expr& value) {
    const auto* masked = value.as<ir::Select>();
    const auto* mask = masked != nullptr ? masked->condition.as<ir::Broadcast>() : nullptr;
    const auto* load = mask != nullptr ? masked->true_value.as<ir::Load>() : nullptr;
    require_of_step(load != nullptr && load->param.defined() && ir::is_const_one(load->predicate) &&
                        ir::is_const_zero(masked->false_value),
                    "a copy takes a buffer's elements as they are, or zeros", value);

    const Expr first = in_32_bits(first_of_vector(index));
    const auto lies_in = [&](Side side, int thread) {
      const int64_t at = ir::as_const_int(in_thread(thread, first)).value_or(-1) - starts_[side];
      return at >= 0 && at < int64_t{kernel_.extent(side)} * kDepth && at % kLanes == 0;
    };
    const Side side = lies_in(kLeft, 0) ? kLeft : kRight;
    for (int thread = 0; thread < kernel_.shape.threads(); ++thread) {
      require_of_step(lies_in(side, thread), "a copy must fill an operand", index);
    }
    const Expr at = first - starts_[side];
    const int extent = kernel_.extent(side);
    const bool is_transposed = kernel_.is_transposed[side];
    copies_.push_back({side, is_transposed ? at % extent : at / kDepth,
                       is_transposed ? at / extent : at % kDepth, load->name,
                       first_of_vector(load->index), mask->value});
  }

  /// A guard either ends the steps, or holds for all of a team's terms alike.
  void read_guards() {
    const int team = kernel_.shape.unit == layouts::cuda::TensorUnit::wgmma ? 128 : 32;
    Lets first_term;
    for (const Expr& loop : loops_) first_term[loop.as<ir::Variable>()->name] = 0;
    is_multiplied_ = ir::const_true();
    for (const Expr& guard : guards_) {
      const Expr of_first = ir::substitute(first_term, guard);
      for (int down = 0; down < kernel_.shape.warp_rows / 8; ++down) {
        const Expr of_fragment = ir::substitute(loops_[0], down, guard);
        for (int thread = 0; thread < kernel_.shape.threads(); ++thread) {
          require_of_step(
              ir::equal(in_thread(thread, of_fragment), in_thread(thread / team * team, of_first)),
              "a guard must hold for a whole instruction or not at all", guard);
        }
      }
      const auto* bound = of_first.as<ir::LT>();
      const auto* bounded = bound != nullptr ? bound->a.as<ir::Variable>() : nullptr;
      if (bounded != nullptr && bounded->name == step_ && !ir::expr_uses_var(bound->b, step_) &&
          !ir::expr_uses_var(bound->b, thread_)) {
        steps_ = min(steps_, bound->b);
      } else {
        is_multiplied_ = is_multiplied_ && of_first;
      }
    }
  }

  const TensorCoreKernel& kernel_;
  std::string step_, thread_, shared_;
  Lets lets_;
  std::vector<Expr> loops_;
  ir::Scope<ir::Interval> ranges_;
  std::vector<Expr> guards_;
  std::vector<std::pair<Expr, Expr>> staged_;
  const ir::Store* update_ = nullptr;
  std::array<int, 2> starts_{};  ///< By Side: where an operand lies in shared memory.
  std::vector<Copy> copies_;
  Expr steps_, is_multiplied_;
};

#endif

}  // namespace halmoe::schedules::passes
