// Finds the scales under which groups of values lose least when they are rounded to even steps.
//
// A value is stored as scale * level - minimum. The search has two rounds. The first tries several
// ways to spread a group over the levels, fits a line through each by least squares, and keeps the
// best line. The second tries the scales near that line's which the format can store, and measures
// the error of each. Groups never meet within a round, so vectors run across them, and the result
// is the same on every instruction set. This needs strict floats, and finite values.
#pragma once

#include "generators/algorithms/floats.h"

namespace halmoe::algorithms {

/// The levels of a format, and the values that share a scale.
struct Levels {
  int lowest;
  int highest;
  int group_values;
};

/// One round: several trials for each group, of which the one with the least loss wins.
struct Round {
  RDom trials;
  Func sums{"sums"};      ///< (group, trial), over the group's values.
  Func tried{"tried"};    ///< (group, trial): {loss, scale, minimum}
  Func least{"least"};    ///< (group)
  Func winner{"winner"};  ///< (group): {scale, minimum}
};

struct ScaleSearch {
  Var group{"group"}, position{"position"}, trial{"trial"};
  RDom within;
  Func by_group{"by_group"};  ///< (group, position)
  Func summary{"summary"};    ///< What the first round needs to know of a group.
  Expr importance = 1.0f;     ///< Of the error in the value `within` a group.
  Round fitting, choosing;
};

/// What a level is multiplied by, and what is then taken away.
struct Grid {
  Expr scale;
  Expr minimum = 0.0f;

  friend Grid operator*(const Grid& a, const Grid& b) {
    return {.scale = a.scale * b.scale, .minimum = a.minimum * b.minimum};
  }
};

/// numerator / denominator, or 0 where that could overflow. No format holds a value so small.
inline Expr ratio_or_zero(const Expr& numerator, const Expr& denominator) {
  return select(abs(denominator) < 1e-20f, 0.0f, numerator / denominator);
}

inline Expr nearest_level(const Levels& levels, const Expr& steps) {
  // Adding 1.5 * 2^23 rounds to an integer. Halide's round cuts an AVX-512 vector in two.
  constexpr float kShifter = 12582912.0f;
  const auto lowest = static_cast<float>(levels.lowest);
  return (clamp(steps, lowest, static_cast<float>(levels.highest)) + kShifter) - kShifter;
}

inline Expr nearest_level(const Levels& levels, const Grid& grid, const Expr& value) {
  return nearest_level(levels, (value + grid.minimum) * ratio_or_zero(1.0f, grid.scale));
}

/// The one of the greater magnitude, or `first` if neither is.
inline Expr further_from_zero(const Expr& first, const Expr& second) {
  return select(abs(second) > abs(first), second, first);
}

/// Starts a search over the consecutive groups of values(i).
inline ScaleSearch start_search(const Levels& levels, const Func& values) {
  ScaleSearch s;
  s.within = RDom(0, levels.group_values, "within");
  s.by_group(s.group, s.position) = values(s.group * levels.group_values + s.position);
  return s;
}

namespace detail {

/// Of equal losses the first wins. This is no argmin in one update, because under strict floats
/// Halide 21 stores a tuple's first element before the others have compared with it.
inline void find_winner(const ScaleSearch& s, Round& round, int count, const Expr& loss,
                        const Grid& grid) {
  round.tried(s.group, s.trial) = Tuple(loss, grid.scale, grid.minimum);
  round.trials = RDom(0, count, "trials");
  const Tuple each = round.tried(s.group, count - 1 - round.trials);
  round.least(s.group) = Float(32).max();
  round.least(s.group) = min(round.least(s.group), each[0]);
  round.winner(s.group) = Tuple(0.0f, 0.0f);
  round.winner(s.group) = select(each[0] == round.least(s.group), Tuple(each[1], each[2]),
                                 Tuple(round.winner(s.group)));
}

}  // namespace detail

/// The first round, without a minimum. `summary` is the value furthest from zero. It goes to the
/// negative side, which has one level more, and each spread puts it a little nearer to zero.
inline void fit_through_zero(ScaleSearch& s, const Levels& levels, int spreads) {
  constexpr float kFirstOverhang = 0.5f;
  constexpr float kStep = 0.3f;
  const Expr value = s.by_group(s.group, s.within);
  s.summary(s.group) = 0.0f;
  s.summary(s.group) = further_from_zero(s.summary(s.group), value);

  const Expr reach = static_cast<float>(levels.lowest) - kFirstOverhang + kStep * s.trial;
  const Expr level = nearest_level(levels, value * ratio_or_zero(reach, s.summary(s.group)));
  s.fitting.sums(s.group, s.trial) = Tuple(0.0f, 0.0f);
  s.fitting.sums(s.group, s.trial) += Tuple(value * level, level * level);

  const Expr products = s.fitting.sums(s.group, s.trial)[0];
  const Expr scale = ratio_or_zero(products, s.fitting.sums(s.group, s.trial)[1]);
  // The loss leaves out the values' sum of squares, which is the same in every trial.
  detail::find_winner(s, s.fitting, spreads, -scale * products, {.scale = scale});
}

/// The first round, with a minimum that may not be negative, for levels that start at 0. Each
/// spread lets either end of the group overhang its level, or fall short of it, by part of a step.
inline void fit_with_minimum(ScaleSearch& s, const Levels& levels) {
  constexpr int kOverhangs = 4;
  constexpr float kLargeValueBonus = 20;
  const auto overhang = [](const Expr& which) { return 0.4f * which - 0.6f; };
  const Expr value = s.by_group(s.group, s.within);
  s.summary(s.group) = Tuple(0.0f, s.by_group(s.group, 0), 0.0f, 0.0f, 0.0f);
  const Expr low = s.summary(s.group)[0];
  const Expr high = s.summary(s.group)[1];
  const Expr plain_total = s.summary(s.group)[2];
  const Expr magnitudes = s.summary(s.group)[3];
  const Expr signed_squares = s.summary(s.group)[4];
  s.summary(s.group) = Tuple(min(low, value), max(high, value), plain_total + value,
                             magnitudes + abs(value), signed_squares + value * abs(value));

  // A plain fit clips a group's largest weights, which matter most to a model. So a value counts
  // for more as it nears the group's range. `count` and `total` are weighted in that way too.
  const Expr rate = ratio_or_zero(kLargeValueBonus, high - low);
  s.importance = 1.0f + rate * abs(value);
  const Expr count = static_cast<float>(levels.group_values) + rate * magnitudes;
  const Expr total = plain_total + rate * signed_squares;

  const Expr below = overhang(s.trial % kOverhangs);
  const Expr reach = static_cast<float>(levels.highest) + below + overhang(s.trial / kOverhangs);
  const Expr level =
      nearest_level(levels, (value - low) * ratio_or_zero(reach, high - low) - below);
  const Expr weighted = s.importance * level;
  s.fitting.sums(s.group, s.trial) = Tuple(0.0f, 0.0f, 0.0f);
  s.fitting.sums(s.group, s.trial) += Tuple(value * weighted, level * weighted, weighted);

  const Expr products = s.fitting.sums(s.group, s.trial)[0];
  const Expr squares = s.fitting.sums(s.group, s.trial)[1];
  const Expr level_total = s.fitting.sums(s.group, s.trial)[2];
  const Expr slope = max(ratio_or_zero(count * products - total * level_total,
                                       count * squares - level_total * level_total),
                         0.0f);
  const Expr minimum = max((slope * level_total - total) / count, 0.0f);
  const Expr scale = select(minimum > 0.0f, slope, ratio_or_zero(products, squares));
  detail::find_winner(s, s.fitting, kOverhangs * kOverhangs, minimum * total - scale * products,
                      {.scale = scale, .minimum = minimum});
}

/// The second round. `choice` is a function of `s.group` and of `s.trial`, which is below `count`.
/// It is in units: the format stores it, and multiplies it by `units`.
inline void choose(ScaleSearch& s, const Levels& levels, int count, const Grid& choice,
                   const Grid& units) {
  const Expr value = s.by_group(s.group, s.within);
  const Grid grid = choice * units;
  const Expr miss = grid.scale * nearest_level(levels, grid, value) - grid.minimum - value;
  s.choosing.sums(s.group, s.trial) = 0.0f;
  s.choosing.sums(s.group, s.trial) += s.importance * miss * miss;
  detail::find_winner(s, s.choosing, count, s.choosing.sums(s.group, s.trial), choice);
}

inline Grid winner_of(const Round& round, const Expr& group) {
  return {.scale = round.winner(group)[0], .minimum = round.winner(group)[1]};
}

}  // namespace halmoe::algorithms
