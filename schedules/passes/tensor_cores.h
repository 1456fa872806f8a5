// Turns a tiled matmul's loop over the depth into asynchronous copies, which run a few steps ahead,
// and tensor-core instructions.
#pragma once

#include "schedules/passes/cuda.h"
#include "schedules/passes/tensor_core_ptx.h"

namespace halmoe::schedules::passes {

/// Stand for the card's own rounding, which Halide would emulate with a dozen instructions.
inline constexpr const char* kRoundToBfloat16 = "round_to_bf16";
inline constexpr const char* kRoundToFloat16 = "round_to_f16";

/// `algorithms::narrow`, for a kernel that this pass goes over. It needs vectors of even length.
inline Expr narrow_on_device(DType to, const Expr& value) {
  if (to == DType::f32) return value;
  return ir::Call::make(UInt(16), to == DType::bf16 ? kRoundToBfloat16 : kRoundToFloat16, {value},
                        ir::Call::PureExtern);
}

#if HALIDE_VERSION_MAJOR == 21

/// Names the parts of expressions that are the same in every step. Halide leaves those that hold a
/// load where they are, but the loads here are from inputs, which nothing writes.
class Invariants : public ir::IRMutator {
 public:
  explicit Invariants(std::string step) : step_(std::move(step)) {}

  using IRMutator::mutate;

  Expr mutate(const Expr& value) override {
    if (ir::is_const(value)) return value;
    if (value.as<ir::Let>() != nullptr) return mutate(ir::substitute_in_all_lets(value));
    if (ir::expr_uses_var(value, step_)) return IRMutator::mutate(value);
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
  std::string step_;
  std::map<Expr, std::string, ir::IRDeepCompare> names_;
};

class SelectTensorCores : public ir::IRMutator {
 public:
  SelectTensorCores(const TensorCoreKernel& kernel, InlinePtx& ptx)
      : kernel_(kernel), ptx_(ptx), instructions_(kernel_, ptx) {}

  [[nodiscard]] bool has_found_steps() const { return has_found_steps_; }
  [[nodiscard]] InlinePtx::Surroundings surroundings() const {
    return instructions_.surroundings();
  }

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::LetStmt* let) override {
    if (let->value.type().is_scalar() && !thread_.empty()) {
      lets_[let->name] = spelt_out(let->value, lets_);
    }
    return IRMutator::visit(let);
  }

  /// The ring starts where the result will lie, which is written once the ring is done with.
  ir::Stmt visit(const ir::Allocate* memory) override {
    if (memory->memory_type == MemoryType::Register) sums_ = memory->name;
    if (memory->memory_type != MemoryType::GPUShared) return IRMutator::visit(memory);
    shared_ = memory->name;
    const int ring = kernel_.shape.stages * instructions_.stage_bytes() / memory->type.bytes();
    return ir::Allocate::make(memory->name, memory->type, memory->memory_type,
                              {std::max(ring, memory->constant_allocation_size())},
                              memory->condition, mutate(memory->body));
  }

  ir::Stmt visit(const ir::For* loop) override {
    if (loop->for_type == ir::ForType::GPUThread) {
      require_of_step(ir::is_const(loop->extent, kernel_.shape.threads()),
                      "a block has the tile's threads", loop->extent);
      thread_ = loop->name;
    }
    if (!ir::ends_with(loop->name, std::string(".") + kStepLoop)) return IRMutator::visit(loop);
    has_found_steps_ = true;
    return pipelined(TensorCoreStep(kernel_, loop, thread_, lets_), loop->name);
  }

  Expr visit(const ir::Load* load) override {
    if (load->name != sums_) return IRMutator::visit(load);
    const auto read = [&](int pair) {
      return ptx_.value(Float(32), "mov.b32 $r, " + sum_at(load, pair) + ";");
    };
    return ir::Shuffle::make_concat({read(0), read(1)});
  }

  ir::Stmt visit(const ir::Store* store) override {
    require_of_step(has_found_steps_ || store->name != shared_,
                    "shared memory must be free until the steps end", ir::Stmt(store));
    if (store->name != sums_) return IRMutator::visit(store);
    const Expr pair = ir::Variable::make(store->value.type(), ir::unique_name("pair"));
    const auto write = [&](int lane) {
      return ptx_.statement("mov.b32 " + sum_at(store, lane) + ", $0;",
                            {ir::Shuffle::make_extract_element(pair, lane)});
    };
    return ir::LetStmt::make(pair.as<ir::Variable>()->name, mutate(store->value),
                             ir::Block::make(write(0), write(1)));
  }

  Expr visit(const ir::Call* call) override {
    // Halide's own are longer, and branch, which keeps a vector's lanes from overlapping.
    if (call->name == "fast_inverse_f32" || call->name == "exp_f32") {
      return by_lanes(call, 1, [&](const auto& lane, int i) {
        return call->name == "exp_f32" ? instructions_.exponential(lane(i))
                                       : instructions_.inverse(lane(i));
      });
    }
    if (call->name != kRoundToBfloat16 && call->name != kRoundToFloat16) {
      return IRMutator::visit(call);
    }
    require_of_step(call->type.lanes() % 2 == 0, "values are rounded in pairs", Expr(call));
    const DType to = call->name == kRoundToBfloat16 ? DType::bf16 : DType::f16;
    return by_lanes(call, 2, [&](const auto& lane, int i) {
      return instructions_.round_pair(to, lane(i), lane(i + 1));
    });
  }

 private:
  /// Replaces a call on a vector by `instruction(lane, i)` for each `width` of its lanes.
  Expr by_lanes(const ir::Call* call, int width, const auto& instruction) {
    const std::string name = ir::unique_name("argument");
    const auto lane = [&](int i) {
      return ir::Shuffle::make_extract_element(ir::Variable::make(call->args[0].type(), name), i);
    };
    std::vector<Expr> pieces(call->type.lanes() / width);
    for (int i = 0; i < std::ssize(pieces); ++i) pieces[i] = instruction(lane, i * width);
    return ir::Let::make(name, mutate(call->args[0]),
                         reinterpret(call->type, ir::Shuffle::make_concat(pieces)));
  }

  /// The register of one of the two sums that a load or a store names.
  std::string sum_at(const auto* access, int lane) {
    const Expr index = spelt_out(access->index, lets_);
    const auto* ramp = index.as<ir::Ramp>();
    require_of_step(ramp != nullptr && ramp->lanes == 2 && ir::is_const(ramp->stride) &&
                        ir::is_const_one(access->predicate),
                    "sums are read and written in pairs", index);
    const Expr base = in_32_bits(ramp->base + ramp->stride * lane);
    const int columns = kernel_.shape.columns;
    const auto at = static_cast<int>(ir::as_const_int(in_thread(0, base)).value_or(-1));
    // Every access has the same part that depends on the thread, so it is checked only once.
    if (const Expr own = ir::simplify(base - at); !ir::equal(own, checked_start_)) {
      const Expr expected =
          kernel_.thread_start(kLeft, thread()) * columns + kernel_.thread_start(kRight, thread());
      for (int i = 0; i < kernel_.shape.threads(); ++i) {
        require_of_step(ir::is_const_zero(in_thread(i, own - expected)),
                        "a thread touches only its own sums", index);
      }
      checked_start_ = own;
    }
    require_of_step(
        at >= 0 && at % 8 < 2 && at / columns % 8 == 0 && at / columns < kernel_.shape.warp_rows,
        "a thread touches only its own sums", index);
    return instructions_.sum(at / columns / 8, at % columns / 8, at % 8);
  }

  [[nodiscard]] Expr thread() const { return ir::Variable::make(Int(32), thread_); }
  [[nodiscard]] Expr in_thread(int number, const Expr& value) const {
    return ir::simplify(ir::substitute(thread_, number, value));
  }

  ir::Stmt pipelined(const TensorCoreStep& found, const std::string& loop) {
    const layouts::cuda::TileShape& shape = kernel_.shape;
    const int ahead = shape.stages - 1 - shape.steps_in_flight;
    const Expr step = ir::Variable::make(Int(32), loop);
    const Expr ring = ir::Variable::make(Int(32), "ring");
    const auto stage_of = [&](const Expr& number) {
      return ring + cast<int>(cast<uint32_t>(number) % shape.stages) * instructions_.stage_bytes();
    };

    Invariants invariants(loop);
    std::vector<ir::Stmt> copies;
    for (const TensorCoreStep::Copy& copy : found.copies()) {
      const Expr buffer = reinterpret<int64_t>(ir::Variable::make(Handle(), copy.source));
      // With the part that moves on the left, the rest joins the buffer's address before the loop.
      const Expr index =
          ir::substitute_in_all_lets(ir::solve_expression(copy.source_index, loop).result);
      const auto* parts = index.as<ir::Add>();
      const Expr address =
          parts != nullptr ? parts->a * 2 + (buffer + parts->b * 2) : buffer + index * 2;
      copies.push_back(instructions_.copy(
          stage_of(step) + instructions_.offset(copy.side, copy.line, copy.depth),
          invariants.mutate(address), invariants.mutate(copy.is_read)));
    }
    const Expr steps = invariants.mutate(found.steps());
    // Even a group of no copies is counted, so that waits need not know where the steps end.
    const auto fetch = [&](const Expr& number) {
      const ir::Stmt all = ir::substitute(loop, number, ir::Block::make(copies));
      return ir::Block::make(ir::IfThenElse::make(number < steps, all),
                             instructions_.end_group_of_copies());
    };
    const ir::Stmt multiply =
        ir::IfThenElse::make(invariants.mutate(ir::simplify(found.is_multiplied())),
                             instructions_.multiply(stage_of(step), thread()));
    // After the barrier, every warp is done with the stage that this step fetches into. `wgmma` is
    // asynchronous, so it goes first.
    const ir::Stmt body =
        ir::Block::make({instructions_.await_copies(ahead - 1),
                         instructions_.is_wgmma() ? ir::Block::make(multiply, fetch(step + ahead))
                                                  : ir::Block::make(fetch(step + ahead), multiply),
                         instructions_.await_products(shape.steps_in_flight)});

    std::vector<ir::Stmt> all(ahead);
    for (int first = 0; first < ahead; ++first) all[first] = fetch(first);
    all.push_back(ir::For::make(loop, 0, max(steps, 0), ir::ForType::Serial, Partition::Never,
                                DeviceAPI::None, body));
    all.push_back(instructions_.await_products(0));
    all.push_back(instructions_.await_copies(0));
    return ir::LetStmt::make("ring", instructions_.ring(), invariants.around(ir::Block::make(all)));
  }

  TensorCoreKernel kernel_;
  InlinePtx& ptx_;
  TensorCorePtx instructions_;
  std::string thread_, sums_, shared_;
  Lets lets_;
  Expr checked_start_ = 0;
  bool has_found_steps_ = false;
};

/// It compiles the kernel, so it takes the place of the last passes of other CUDA schedules.
class UseTensorCores : public ir::IRMutator {
 public:
  UseTensorCores(const TensorCoreKernel& kernel, const Target& target)
      : kernel_(kernel), target_(target) {}

  using IRMutator::mutate;

  ir::Stmt mutate(const ir::Stmt& pipeline) override {
    InlinePtx ptx;
    SelectTensorCores selection(kernel_, ptx);
    const ir::Stmt selected = selection.mutate(pipeline);
    require_of_step(selection.has_found_steps(), "there must be a loop over steps", pipeline);
    return ptx.offload(cuda::finished(selected), target_, selection.surroundings());
  }

 private:
  TensorCoreKernel kernel_;
  Target target_;
};

#endif

}  // namespace halmoe::schedules::passes
