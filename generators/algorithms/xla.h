// Combines a list of runs from one tensor into another, in place and in the list's order. Gather
// and scatter differ only in which tensor's offsets come from the indices.
//
// Tensors are indexed (column, low, high): `column` walks along a run, and the other two are the
// parts of its offset. That is how 32-bit coordinates reach all of any tensor.
#pragma once

#include <vector>

#include "generators/algorithms/floats.h"
#include "halmoe/xla.h"
#include "layouts/xla_runs.h"

namespace halmoe::algorithms {

/// Whether `a` is below `b`, and which of them is NaN.
struct Order {
  Expr is_less, a_is_nan, b_is_nan;
};

/// On the bits, which puts -0 below +0 as IEEE's minimum and maximum do, and needs no widening.
inline Order float_order(DType type, const Expr& a, const Expr& b) {
  const int bits = 8 * size_of(type);
  int exponent_bits = bits == 64 ? 11 : 8;
  if (type == DType::f16) exponent_bits = 5;
  const Type whole = Int(bits);
  const Expr infinity = ((cast(whole, 1) << exponent_bits) - 1) << (bits - 1 - exponent_bits);
  const auto is_nan = [&](const Expr& x) {
    return (reinterpret(whole, x) & whole.max()) > infinity;
  };
  const auto rank = [&](const Expr& x) {
    return reinterpret(whole, x) ^ ((reinterpret(whole, x) >> (bits - 1)) & whole.max());
  };
  return {.is_less = rank(a) < rank(b), .a_is_nan = is_nan(a), .b_is_nan = is_nan(b)};
}

inline Expr extremum(bool is_max, DType type, const Expr& old, const Expr& update) {
  if (type <= DType::u64) return is_max ? max(old, update) : min(old, update);
  const Order order = float_order(type, old, update);
  const Expr update_wins = is_max ? order.is_less : !order.is_less;
  return select(!order.a_is_nan && (order.b_is_nan || update_wins), update, old);
}

inline Expr combined(ReduceMode mode, DType from, DType to, const Expr& old, const Expr& update) {
  if (mode == ReduceMode::sum) return old + widen(from, update);
  if (mode == ReduceMode::prod) return old * widen(from, update);
  if (mode != ReduceMode::replace) return extremum(mode == ReduceMode::max, to, old, update);
  if (size_of(to) >= size_of(from)) return widen(from, update);
  // An element that no update reached keeps its bits, even those of a NaN.
  const Expr is_unchanged = reinterpret<uint32_t>(widen(to, old)) == reinterpret<uint32_t>(update);
  return select(is_unchanged, old, narrow(to, update));
}

struct MoveRuns {
  Var column{"column"}, low{"low"}, high{"high"};
  RDom run;
  Func out{"moved"};

  explicit MoveRuns(const Expr& runs) : run(0, runs, "run") {}

  [[nodiscard]] std::vector<Expr> element(const Func& offsets) const {
    constexpr int kLowBits = layouts::kRunOffsetLowBits;
    constexpr int kMask = (1 << kLowBits) - 1;
    const auto coordinate = [](const Expr& bits) {
      return unsafe_promise_clamped(cast<int32_t>(bits), 0, Expr(kMask));
    };
    return {column, coordinate(offsets(run) & kMask), coordinate(offsets(run) >> kLowBits)};
  }
};

inline MoveRuns move_runs(ReduceMode mode, DType from, DType to, const Type& stored,
                          const Func& source, const Func& from_offsets, const Func& to_offsets,
                          const Expr& runs) {
  MoveRuns s(runs);
  const std::vector<Expr> target = s.element(to_offsets);
  s.out(s.column, s.low, s.high) = undef(stored);
  s.out(target) = combined(mode, from, to, s.out(target), source(s.element(from_offsets)));
  return s;
}

/// Complex sums and copies treat the two parts alike, so only the product needs this.
inline MoveRuns multiply_complex_runs(const Func& real, const Func& imaginary,
                                      const Func& from_offsets, const Func& to_offsets,
                                      const Expr& runs) {
  MoveRuns s(runs);
  const std::vector<Expr> target = s.element(to_offsets);
  const Expr c = real(s.element(from_offsets));
  const Expr d = imaginary(s.element(from_offsets));
  s.out(s.column, s.low, s.high) = {undef(c.type()), undef(c.type())};
  const Expr a = s.out(target)[0];
  const Expr b = s.out(target)[1];
  // Halide 21 overlooks a load inside strict arithmetic, and would store the real part before the
  // imaginary one has read it. No offset is negative, but this load it does see.
  s.out(target) = {a * c - b * d, select(to_offsets(s.run) < 0, a, a * d + b * c)};
  return s;
}

struct AddScalars {
  Var position{"position"};
  RDom scalar;
  Func out{"added"};
};

/// out[index[i]] += source[i], in order. Listing so short a run would cost as much as moving it,
/// so this reads the indices itself. `count` is a multiple of the granule.
inline AddScalars add_scalars(const Func& source, const Func& index, const Expr& count,
                              const Expr& size, const Expr& clips) {
  AddScalars s;
  s.scalar = RDom(0, layouts::kScalarGranule, 0, count / layouts::kScalarGranule, "scalar");
  const Expr i = s.scalar.y * layouts::kScalarGranule + s.scalar.x;
  const Type type = index.type();
  const Type as_unsigned = type.with_code(Type::UInt);
  const Expr start = select(clips, clamp(index(i), 0, cast(type, size - 1)), index(i));
  s.scalar.where(clips || reinterpret(as_unsigned, index(i)) < cast(as_unsigned, size));
  s.out(s.position) = undef<float>();
  s.out(unsafe_promise_clamped(cast<int32_t>(start), 0, size - 1)) += source(i);
  return s;
}

}  // namespace halmoe::algorithms
