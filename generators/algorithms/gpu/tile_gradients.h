// The epilogue that takes a tile of the hidden rows' gradient back through the activation.
#pragma once

#include "generators/algorithms/gpu/tile_epilogue.h"
#include "generators/algorithms/sigmoid_gates.h"

namespace halmoe::algorithms {

/// A row of its output has four parts, side by side: the gradients of the gate and of the up, the
/// hidden row times its routing weight, and a float32 for each chunk, whose sum is the gradient of
/// that weight. Those floats go to the row of their pre-activations, and the rest to the target.
struct GradientEpilogue : TileEpilogue {
  static constexpr int kParts = 4;

  /// Whether a gate's columns and an up's take turns. The first two parts, and the two inputs, are
  /// then the even and the odd vectors of such rows.
  Expr is_interleaved;
  Expr is_plain_silu;  ///< With no limit. The stages `of_activation` are far shorter for it.
  std::vector<Func> of_activation;

  using TileEpilogue::TileEpilogue;

  /// Where a thread's vector of a chunk lies along a row, of `count` vectors.
  struct Place {
    std::function<Expr(const Expr& work)> first;
    Expr count;

    [[nodiscard]] Expr operator()(const Expr& chunk, const Expr& thread, const Expr& work) const {
      return first(work) + chunk * 4 + thread % 4;
    }
  };

  /// `gate` and `up` are the pre-activations, as (word, vector, row). `row` and `weight` depend on
  /// `down`, `thread` and `work`.
  void define(const Place& place, const Func& gate, const Func& up, const Expr& row,
              const Expr& weight, const ActivationParameters& p) {
    const Func grad = in_pairs([&](const Expr& pair, const Expr& across) -> Expr {
      return s.sum(pair, across, s.down, s.thread, s.work);
    });
    const Expr position = place(chunk, s.thread, s.work);
    own_row_ = once_for_row("own_row", row);
    for (const Func& words : {gate, up}) {
      loaded.emplace_back("loaded_" + words.name())(at(word)) =
          words(word, min(position, place.count - 1), any_index(own_row_));
    }
    const auto element_of = [&](int part) {
      const Expr both = select(word < 4, loaded[0](at(word % 4)), loaded[1](at(word % 4)));
      return select(is_interleaved, widen(to, half_of(both, part)),
                    widen(to, half_of(loaded[part](at(word / 2)), word % 2)));
    };
    Func given = by_row.emplace_back("pre_activations");
    given(at(word)) = {element_of(0), element_of(1)};
    const Expr own_gate = given(at(word))[0];
    const ActivationParameters silu{static_cast<int>(Activation::silu), 1.0f, Float(32).max()};

    // A stage of its own, or each of the terms would work it out again.
    Func sigmoid = by_row.emplace_back("sigmoid");
    sigmoid(at(word)) = sigmoid_on_device(
        select(is_plain_silu, own_gate, SigmoidGate(at_most(own_gate, p.limit), p).u));
    const Expr own_weight = once_for_row("own_weight", weight);
    const auto terms_for = [&](const ActivationParameters& its) {
      const ActivationGradients all = activation_gradients(
          own_gate, given(at(word))[1], widen(to, half_of(grad(at(word / 2, 0)), word % 2)),
          own_weight, its, [&](const Expr& cut) {
            return Curve::through_sigmoid(cut, sigmoid(at(word)), SigmoidGate(cut, its).rate);
          });
      return Tuple(all.of_gate, all.of_up, all.weighted_hidden, all.of_weight);
    };
    Func terms = by_row.emplace_back("terms");
    terms(at(word)) = select(is_plain_silu, terms_for(silu), terms_for(p));
    of_activation = {sigmoid, terms};

    Expr own_sum = terms(at(0))[3];
    for (int i = 1; i < layouts::cuda::kTileLanes; ++i) own_sum += terms(at(i))[3];
    const Expr sum = over_quad(select(position < place.count, own_sum, 0.0f));
    const auto rounded = [&](int part) {
      return pairs.round(terms(at(2 * word))[part], terms(at(2 * word + 1))[part]);
    };
    const auto of_projected = [&](int part) {
      const auto own = terms(at(4 * part + word));
      return select(is_interleaved, pairs.round(own[0], own[1]), rounded(part));
    };
    result_ = by_row.emplace_back("gradients");
    result_(at(word, vector)) =
        mux(vector, {of_projected(0), of_projected(1), rounded(2), reinterpret<uint32_t>(sum)});
    vectors = kParts;
  }

  /// `starts` has each part's first vector in the output's rows, or -1 if it is not wanted.
  void store(const Place& place, const Expr& work, const std::vector<Expr>& starts) {
    const auto is_sum = [](const Expr& part) { return part == kParts - 1; };
    Func kept = by_row.emplace_back("kept_row");
    const Expr sorted = target(s.down, s.thread, s.work);
    const Expr is_stored = sorted >= 0 && place(chunk, s.thread, s.work) < place.count &&
                           mux(vector, starts) >= 0 && (!is_sum(vector) || s.thread % 4 == 0);
    kept(at(vector)) = select(is_stored, select(is_sum(vector), own_row_, sorted), -1);
    const Expr row = kept(stored[1], stored[2], stored[3], stored[4], work);
    stored.where(row >= 0);
    stored.where(stored[0] < select(is_sum(stored[1]), 1, 4));
    const Expr position = place(stored[3], stored[4], work);
    const Expr first = 4 * mux(stored[1], starts) +
                       select(is_sum(stored[1]), position / 4,
                              position * select(is_interleaved && stored[1] < 2, 8, 4));
    out(Var(), Var()) = undef<uint32_t>();
    out(any_index(first) + stored[0], any_index(row)) =
        result_(stored[0], stored[1], stored[2], stored[3], stored[4], work);
  }

 private:
  Expr once_for_row(const std::string& name, const Expr& value) {
    Func& stage = of_rows.emplace_back(name);
    stage(s.down, s.thread, s.work) = value;
    return stage(s.down, s.thread, s.work);
  }

  /// The sum over the four lanes that share a row.
  Expr over_quad(Expr sum) {
    for (const int bit : {1, 2}) {
      Func sent = by_row.emplace_back("partial_sum");
      sent(at()) = sum;
      sum = sent(at()) + sent(s.down, chunk, partner(bit), s.work);
    }
    return sum;
  }

  Expr own_row_;
  Func result_;
};

}  // namespace halmoe::algorithms
