// Reads the scalar loops that stand for one AMX instruction, and proves where their accesses lie.
#pragma once

#include <Halide.h>

#include <map>
#include <string>
#include <vector>

#include "layouts/pair_panels.h"

namespace halmoe::schedules::passes {

using namespace Halide;
namespace ir = Halide::Internal;

/// The names that a schedule gives those loops, from the outside in.
inline constexpr const char* kTileRowLoop = "tile_row";
inline constexpr const char* kTileColumnLoop = "tile_column";
inline constexpr const char* kTileDepthLoop = "tile_depth";

/// Stops the build.
void require_of_tile(bool condition, const char* expectation, const auto& found) {
  _halide_user_assert(condition) << "cannot select an AMX instruction: " << expectation
                                 << ", but found\n"
                                 << found << "\n";
}

/// 16 rows of memory, each 64 contiguous bytes. Both numbers count elements.
struct TilePlace {
  Expr first;
  Expr stride;
};

class TileNest {
 public:
  enum Axis : std::uint8_t { kRow, kColumn, kDepth };

  using Lets = std::map<std::string, Expr>;

  static bool starts_at(const ir::For* loop) { return is_named(loop, kTileRowLoop); }

  /// `lets` holds the values of the names around the nest.
  TileNest(const ir::For* outermost, const Lets& lets) : body_(outermost), lets_(lets) {
    enter(kTileRowLoop, layouts::kAmxTileSide);
    enter(kTileColumnLoop, layouts::kAmxTileSide);
    if (body_.as<ir::For>()) enter(kTileDepthLoop, layouts::kAmxTileDepth);
    const auto* store = body_.as<ir::Store>();
    require_of_tile(store != nullptr && ir::is_const_one(store->predicate),
                    "a nest must hold one store", body_);
  }

  [[nodiscard]] const ir::Store& store() const { return *body_.as<ir::Store>(); }
  [[nodiscard]] bool has_depth() const { return loops_.size() > kDepth; }
  [[nodiscard]] bool varies(const Expr& index, Axis axis) const {
    return axis < loops_.size() && ir::expr_uses_var(index, loops_[axis].name);
  }

  /// Checks every element. A row of the tile runs along `across`, and interleaves `together`
  /// consecutive steps of `down`.
  [[nodiscard]] TilePlace place_of(const Expr& index, Axis down, Axis across,
                                   int together = 1) const {
    for (const Axis axis : {kRow, kColumn, kDepth}) {
      require_of_tile(axis == down || axis == across || !varies(index, axis), "a tile has two axes",
                      index);
    }
    const Expr plain =
        ir::lower_intrinsics(ir::substitute(lets_, ir::substitute_in_all_lets(index)));
    const auto at = [&](int i, int j) {
      return ir::simplify(
          in_64_bits(ir::substitute({{loops_[down].name, i}, {loops_[across].name, j}}, plain)));
    };
    const TilePlace place{at(0, 0), ir::simplify(at(together, 0) - at(0, 0))};
    for (int i = 0; i < loops_[down].extent; ++i) {
      for (int j = 0; j < loops_[across].extent; ++j) {
        const Expr expected = place.stride * (i / together) + (j * together + i % together);
        require_of_tile(ir::is_const_zero(ir::simplify(at(i, j) - place.first - expected)),
                        "a tile's rows must be dense and equally spaced", index);
      }
    }
    return place;
  }

 private:
  struct Loop {
    std::string name;
    int extent;
  };

  /// The simplifier cancels no term inside a cast, so this moves casts inside sums. That is exact,
  /// since 32-bit coordinates never overflow.
  static Expr in_64_bits(const Expr& index) {
    if (const auto* sum = index.as<ir::Add>()) return in_64_bits(sum->a) + in_64_bits(sum->b);
    if (const auto* product = index.as<ir::Mul>())
      return in_64_bits(product->a) * in_64_bits(product->b);
    const auto* widened = index.as<ir::Cast>();
    if (widened != nullptr && widened->type == Int(64) && widened->value.type() == Int(32))
      return in_64_bits(widened->value);
    return cast<int64_t>(index);
  }

  static bool is_named(const ir::For* loop, const std::string& name) {
    return ir::ends_with(loop->name, "." + name);
  }

  void enter(const char* name, int extent) {
    const auto* loop = body_.as<ir::For>();
    require_of_tile(loop != nullptr && is_named(loop, name) && ir::is_const_zero(loop->min) &&
                        ir::is_const(loop->extent, extent),
                    "a nest must loop over a whole tile", body_);
    loops_.push_back({loop->name, extent});
    body_ = ir::Stmt(loop->body);
    // Halide has hoisted parts of the indices to between the loops.
    while (const auto* let = body_.as<ir::LetStmt>()) {
      body_ = ir::substitute(let->name, let->value, let->body);
    }
  }

  ir::Stmt body_;
  const Lets& lets_;
  std::vector<Loop> loops_;
};

}  // namespace halmoe::schedules::passes
