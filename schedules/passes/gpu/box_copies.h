// Selects Hopper's tensor copy engine for a nest of loops in which one thread copies a box of an
// input to shared memory. The engine works out the addresses, and swizzles the lines.
#pragma once

#include "generators/algorithms/gpu/boxes.h"
#include "schedules/passes/gpu/inline_ptx.h"
#include "schedules/passes/gpu/stages.h"

namespace halmoe::schedules::passes {

/// The address of the barrier that counts a stage's bytes, which a ring with a producer binds.
inline constexpr const char* kFullBarrier = "full_barrier";

class BoxCopies : public KernelMutator {
 protected:
  BoxCopies(const Stages& stages, InlinePtx& ptx) : stages_(stages), ptx_(ptx) {}

  ir::Stmt copy_box(const ir::For* nest, Invariants& invariants) {
    Loops loops;
    const ir::Store* store = read(nest, loops);
    const Expr value = spelt_out(store->value);
    const auto* source = value.as<ir::Call>();
    require_of_step(source != nullptr && source->name == algorithms::kElementOrZero,
                    "a box holds a buffer's elements as they are, or zeros", value);

    // The innermost loops go along the first axis, and so on.
    std::vector<int> extents;
    std::vector<Expr> arguments{variable(kStage), variable(kFullBarrier)};
    std::vector<std::string> corner;
    Sum first(spelt_out(store->index));
    int elements = 1;
    auto loop = loops.begin();
    for (const Expr& index : std::span(source->args).subspan(1)) {
      Sum start(index);
      int& extent = extents.emplace_back(1);
      for (; loop != loops.end() && ir::expr_uses_var(index, loop->first); ++loop) {
        start = start.minus(variable(loop->first) * extent);
        first = first.minus(variable(loop->first) * elements);
        extent *= loop->second;
        elements *= loop->second;
      }
      const Expr at = start.varying() + static_cast<int>(start.constant);
      for (const auto& [name, length] : loops)
        require_of_step(!ir::expr_uses_var(at, name), "a box is dense along each axis", index);
      corner.push_back(text_of("$", arguments.size()));
      arguments.push_back(invariants.mutate(at));
    }
    const int64_t first_byte = first.constant * value.type().bytes();
    const int bytes = elements * value.type().bytes();
    require_of_step(loop == loops.end() && first.terms.empty() &&
                        extents.front() * value.type().bytes() == kLineBytes &&
                        first_byte % kSwizzleBytes == 0 &&
                        first_byte + bytes <= stages_.swizzled_bytes,
                    "a box fills adjacent lines of a stage", ir::Stmt(store));
    const std::string map = ptx_.tensor_map({source->args[0].as<ir::StringImm>()->value, extents});
    return ptx_.statement(
        text_of(".reg .b64 map; cvta.param.u64 map, ", map,
                "; mbarrier.expect_tx.shared.b64 [$1], ", bytes, "; cp.async.bulk.tensor.",
                corner.size(), "d.shared::cluster.global.mbarrier::complete_tx::bytes [$0+",
                first_byte, "], [map, ", vector_of(corner), "], [$1];"),
        arguments);
  }

  Stages stages_;
  InlinePtx& ptx_;

 private:
  /// Names and extents, from the inside out.
  using Loops = std::vector<std::pair<std::string, int>>;

  const ir::Store* read(const ir::Stmt& statement, Loops& loops) {
    if (const auto* let = statement.as<ir::LetStmt>()) {
      bind(let);
      return read(let->body, loops);
    }
    if (const auto* loop = statement.as<ir::For>()) {
      const auto extent = ir::as_const_int(loop->extent);
      require_of_step(ir::is_const_zero(loop->min) && extent, "a box has a fixed size", statement);
      loops.emplace(loops.begin(), loop->name, extent.value_or(0));
      return read(loop->body, loops);
    }
    const auto* store = statement.as<ir::Store>();
    require_of_step(
        store != nullptr && store->name == shared() && ir::is_const_one(store->predicate),
        "a box's loops hold one store to shared memory", statement);
    return store;
  }
};

}  // namespace halmoe::schedules::passes
