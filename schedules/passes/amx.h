// Selects AMX instructions. Three kinds of loop nest may touch the sums, and anything else stops
// the build:
//
//   sums(column, row) = memory(column, row)                                     tileloadd
//   sums(column, row) += float(weights(column, depth)) * float(x(depth, row))   tdpbf16ps
//   memory(column, row) = sums(column, row)                                     tilestored
//
// The instructions are Halide's own tile_* intrinsics. LLVM numbers and configures the registers.
#pragma once

#include <ranges>
#include <utility>

#include "schedules/passes/tile_nest.h"

namespace halmoe::schedules::passes {

/// The arguments of tile_load and tile_store, after the tile's shape.
enum TileArgument : std::uint8_t { kTileBuffer = 2, kTileOffset, kTileStride, kTileStored };

/// The tile_load that a store to a register holds, if any.
inline const ir::Call* tile_load_in(const ir::Store* store) {
  const auto* as_sums = store->value.as<ir::Reinterpret>();
  const auto* call = (as_sums ? as_sums->value : store->value).as<ir::Call>();
  return call && call->name == "tile_load" ? call : nullptr;
}

class SelectAmx : public ir::IRMutator {
 public:
  explicit SelectAmx(std::string sums) : sums_(std::move(sums)) {}

 protected:
  using IRMutator::visit;

  /// Each register becomes an allocation of its own.
  ir::Stmt visit(const ir::Allocate* allocate) override {
    if (allocate->name != sums_) return IRMutator::visit(allocate);
    ir::Stmt body = mutate(allocate->body);
    for (const auto& [name, type] : registers_) {
      body = ir::Allocate::make(name, type, MemoryType::AMXTile, {1}, ir::const_true(), body);
    }
    registers_.clear();
    owners_.clear();
    return body;
  }

  ir::Stmt visit(const ir::Free* free) override {
    return free->name == sums_ ? ir::Evaluate::make(0) : ir::Stmt(free);
  }

  /// A hoisted coordinate hides that it starts a panel, which the proofs need to know.
  ir::Stmt visit(const ir::LetStmt* let) override {
    const ir::ScopedValue<TileNest::Lets> outside(lets_);
    const Expr value = ir::lower_intrinsics(let->value);
    if (value.type().is_int() && ir::is_pure(value) && value.as<ir::Call>() == nullptr)
      lets_[let->name] = ir::substitute(lets_, value);
    return IRMutator::visit(let);
  }

  ir::Stmt visit(const ir::For* loop) override {
    if (TileNest::starts_at(loop)) return select(TileNest(loop, lets_));
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         loop->partition_policy, loop->device_api, with_factors_first(loop->body));
  }

  ir::Stmt visit(const ir::IfThenElse* branch) override {
    return ir::IfThenElse::make(mutate(branch->condition), with_factors_first(branch->then_case),
                                with_factors_first(branch->else_case));
  }

  Expr visit(const ir::Load* load) override {
    require_of_tile(load->name != sums_, "only nests may read the sums", Expr(load));
    return IRMutator::visit(load);
  }

  ir::Stmt visit(const ir::Store* store) override {
    require_of_tile(store->name != sums_, "only nests may write the sums", ir::Stmt(store));
    return IRMutator::visit(store);
  }

 private:
  using enum TileNest::Axis;
  struct Factor {
    Expr load;
    std::string name;  ///< Of its register.
    bool is_late;      ///< It is loaded just before its first product.
  };
  using Factors = std::vector<Factor>;

  static constexpr int kSide = layouts::kAmxTileSide;
  static constexpr int kRowBytes = 64;

  static Type sum_type() { return Float(32, kSide * kSide); }

  /// A step starts by loading the factors of its first row of tiles, so that each gets a register
  /// of its own. A further row loads its left factor in its turn: with no load between the four
  /// products, a layer measures a tenth slower.
  ir::Stmt with_factors_first(const ir::Stmt& step) {
    const ir::ScopedValue<Factors> of_this_step(factors_, {});
    ir::Stmt body = mutate(step);
    for (const Factor& factor : std::views::reverse(factors_)) {
      if (!factor.is_late) body = ir::Block::make(write(factor.name, factor.load), body);
    }
    return body;
  }

  ir::Stmt select(const TileNest& nest) {
    const ir::Store& store = nest.store();
    const Expr value = ir::substitute_in_all_lets(store.value);
    if (nest.has_depth()) return multiply(nest, value);

    const auto* load = value.as<ir::Load>();
    require_of_tile(load != nullptr && load->type == Float(32) &&
                        (load->name == sums_) != (store.name == sums_),
                    "a tile must be copied to or from the sums", value);
    if (store.name == sums_) {
      const Expr bits = load_tile(*load, nest.place_of(load->index, kRow, kColumn));
      return write(sum_register(nest, store.index), reinterpret(sum_type(), bits));
    }
    std::vector<Expr> arguments = address(store.name, nest.place_of(store.index, kRow, kColumn), 4);
    arguments.push_back(read(sum_register(nest, load->index)));
    return ir::Evaluate::make(
        ir::Call::make(Int(32), "tile_store", arguments, ir::Call::Intrinsic));
  }

  /// The load in float(bfloat16(load)), or null if `factor` is anything else.
  static const ir::Load* widened_load(const Expr& factor) {
    const auto* widened = factor.as<ir::Cast>();
    const auto* bits = widened ? widened->value.as<ir::Reinterpret>() : nullptr;
    return bits && bits->type == BFloat(16) ? bits->value.as<ir::Load>() : nullptr;
  }

  ir::Stmt multiply(const TileNest& nest, const Expr& value) {
    const auto* sum = value.as<ir::Add>();
    const auto* product = sum ? sum->b.as<ir::Mul>() : nullptr;
    const ir::Load* before = sum ? sum->a.as<ir::Load>() : nullptr;
    const ir::Load* x = product ? widened_load(product->a) : nullptr;
    const ir::Load* weights = product ? widened_load(product->b) : nullptr;
    require_of_tile(before != nullptr && x != nullptr && weights != nullptr && x->param.defined() &&
                        weights->param.defined(),
                    "a sum must add the product of two bfloat16 inputs", value);
    const std::string sums = sum_register(nest, nest.store().index);
    require_of_tile(nest.store().name == sums_ && before->name == sums_ &&
                        sum_register(nest, before->index) == sums,
                    "a sum must add to itself", value);

    if (!nest.varies(x->index, kRow)) std::swap(x, weights);
    const std::size_t known = factors_.size();
    const Factor left = factor_of(load_tile(*x, nest.place_of(x->index, kRow, kDepth)), known > 0);
    const bool starts_row = left.is_late && factors_.size() > known;
    const Factor right =
        factor_of(load_tile(*weights, nest.place_of(weights->index, kDepth, kColumn, 2)), false);
    const ir::Stmt add = write(sums, ir::Call::make(sum_type(), "tile_matmul",
                                                    {kSide, kRowBytes, kRowBytes, read(sums),
                                                     read(left.name), read(right.name)},
                                                    ir::Call::Intrinsic));
    return starts_row ? ir::Block::make(write(left.name, left.load), add) : add;
  }

  /// Neighbouring products share their factors.
  Factor factor_of(const Expr& load, bool is_late) {
    const auto is_same = [&](const Factor& factor) { return ir::equal(factor.load, load); };
    if (const auto found = std::ranges::find_if(factors_, is_same); found != factors_.end())
      return *found;
    factors_.push_back({load, ir::unique_name("factor"), is_late});
    registers_[factors_.back().name] = load.type();
    return factors_.back();
  }

  /// No element of the sums may lie in two registers.
  std::string sum_register(const TileNest& nest, const Expr& index) {
    const TilePlace place = nest.place_of(index, kRow, kColumn);
    const auto first = ir::as_const_int(place.first);
    const auto stride = ir::as_const_int(place.stride);
    require_of_tile(first && stride && *stride >= kSide, "sums must be unrolled into tiles", index);
    std::string name =
        sums_ + "_" + std::to_string(first.value_or(0)) + "_" + std::to_string(stride.value_or(0));
    for (int i = 0; i < kSide * kSide; ++i) {
      const int64_t element = first.value_or(0) + i / kSide * stride.value_or(0) + i % kSide;
      require_of_tile(owners_.emplace(element, name).first->second == name,
                      "tiles of sums must not overlap", index);
    }
    return name;
  }

  static std::vector<Expr> address(const std::string& buffer, const TilePlace& place, int bytes) {
    return {kSide, kRowBytes, ir::Variable::make(Handle(), buffer),
            cast<int64_t>(place.first) * bytes, cast<int64_t>(place.stride) * bytes};
  }

  static Expr load_tile(const ir::Load& load, const TilePlace& place) {
    return ir::Call::make(BFloat(16, kSide * layouts::kAmxTileDepth), "tile_load",
                          address(load.name, place, load.type.bytes()), ir::Call::Intrinsic);
  }

  [[nodiscard]] Expr read(const std::string& name) const {
    const Type type = registers_.at(name);
    return ir::Load::make(type, name, ir::Ramp::make(0, 1, type.lanes()), {}, {},
                          ir::const_true(type.lanes()), {});
  }

  ir::Stmt write(const std::string& name, const Expr& value) {
    registers_[name] = value.type();
    const int lanes = value.type().lanes();
    return ir::Store::make(name, value, ir::Ramp::make(0, 1, lanes), {}, ir::const_true(lanes), {});
  }

  std::string sums_;
  std::map<std::string, Type> registers_;
  std::map<int64_t, std::string> owners_;  ///< The register of each element of the sums.
  Factors factors_;
  TileNest::Lets lets_;
};

}  // namespace halmoe::schedules::passes
