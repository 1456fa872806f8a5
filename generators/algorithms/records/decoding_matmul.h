// The product of 16-bit activations and packed records, which each thread decodes as it goes.
#pragma once

#include "generators/algorithms/records/pair_decoder.h"
#include "generators/algorithms/records/tall_matmul.h"

namespace halmoe::algorithms::records {

struct DecodingMatmul : TallMatmul {
  Var pair{"pair"}, group{"group"}, run{"run"};
  RDom of_records, of_grid;   ///< (word, vector)
  Func codes{"codes"};        ///< (column, word, thread, step, work)
  std::vector<Func> numbers;  ///< (word, group, thread, step, work), for each Factor that there is
  /// For a codebook format: (word, thread, step, work) and (column, entry, thread, step, work).
  Func tails{"tails"}, ranks{"ranks"};
  /// (word, thread, work): the decoder's constants plus the lane, and those of lane 0. If the
  /// assembler knew them for constants, it would load them again for each use.
  Func by_lane{"by_lane"}, held{"held"};
  Func gains{"gains"};  ///< (two columns, thread, work), if the decoder takes them
  Expr shortfall;       ///< What the sums of `column` must then be multiplied by.
  /// The scale, and the offset if there is one, of two columns in a word. Each lane of a quad makes
  /// those of one run: (two columns, group, thread, step, work). The others take them from it:
  /// (two columns, group, thread, run, step, work). With a grid, each makes and takes its own.
  std::vector<Func> made, taken;
  Func weights{"decoded"};  ///< (column, pair, thread, run, step, work)

  const RecordLayout& layout;

  DecodingMatmul(const RecordLayout& layout, const RecordTileShape& shape)
      : TallMatmul(shape), layout(layout) {}

  struct Strip {
    Func records;  ///< (word, vector, step, work)
    Expr slabs;    ///< That it has, or more.
    Expr gains;    ///< Of the two columns `column` of `thread`.
    Func grid;
  };

  void multiply(const PairArithmetic& pairs, const Rows& from, const Strip& strip) {
    stage_activations(from);
    const int vectors = shape.slab_words(layout) / kVectorWords;
    RDom& r = of_records = RDom({{0, kVectorWords}, {0, shape.warps * vectors}}, "of_records");
    r.where(r.y < strip.slabs * vectors);
    staged(shape.activation_words() + r.y * kVectorWords + r.x, step, work) =
        strip.records(r.x, r.y, step, work);

    decode(pairs, strip.gains, staged_grid(strip.grid));
    start_terms(from, kRunDepth);
    const Expr place = term.x % 8 / 2;
    const Expr holder = thread / kQuadLanes * kQuadLanes + place;
    const Expr depth =
        order_of(layout) == DepthOrder::by_pair || shape.takes_reordered_rows(layout)
            ? term.y * kRunDepth + term.x
            : depth_of(order_of(layout), {place, term.y * kRunPairs + term.x / 8, 0});
    add_terms(pairs.type(), weights(column, term.x / 8, holder, term.y, term.z, work), depth / 2);
  }

 private:
  static constexpr int kRunPairs = kRunDepth / 8;

  [[nodiscard]] int groups_of_run() const { return kRunDepth / layout.scales.group_values; }

  [[nodiscard]] Expr of_record(const Expr& index) const {
    const Expr first = shape.activation_words() + thread / kLanes * shape.slab_words(layout);
    return staged(first + index, step, work);
  }

  [[nodiscard]] Words codes_of(const Expr& own) const {
    return [=, this](const Expr& index) { return codes(own, index, thread, step, work); };
  }
  [[nodiscard]] GridString string_of(const Expr& own) const {
    return {layout, own, thread % kQuadLanes, codes_of(own),
            [&](const Expr& index) { return tails(index, thread, step, work); }};
  }

  Words staged_grid(const Func& grid) {
    if (!layout.codes.has_grid()) return {};
    const int first = shape.first_grid_word(layout);
    of_grid = RDom({{0, kVectorWords}, {0, RecordTileShape::grid_words(layout) / kVectorWords}},
                   "of_grid");
    const Expr entry = of_grid.y * kVectorWords + of_grid.x;
    staged(first + entry, step, work) = grid(entry);
    return [=, this](const Expr& index) { return staged(first + index, step, work); };
  }

  void decode(const PairArithmetic& pairs, const Expr& stored_gains, const Words& grid) {
    PairDecoder decoder(layout, pairs);
    if (const std::vector<Expr> words = decoder.constants(); !words.empty()) {
      by_lane(word, thread, work) = mux(word, words) + cast<uint32_t>(thread % kLanes);
      held(word, thread, work) = by_lane(word, thread / kLanes * kLanes, work);
      decoder.read_constants_from([&](const Expr& index) { return held(index, thread, work); });
    }
    if (decoder.takes_gains()) {
      gains(column, thread, work) = stored_gains;
      shortfall = decoder.shortfall(half_of(gains(column / 2, thread, work), column % 2));
      sum_factor = decoder.least_shortfall();
    }
    codes(column, word, thread, step, work) =
        of_record((word * kLanes + thread % kLanes) * kLaneColumns + column);
    if (layout.codes.has_grid()) {
      const Expr first_column = thread % kLanes / kQuadLanes * kLaneColumns;
      tails(word, thread, step, work) =
          of_record(tail_word(layout, first_column, thread % kQuadLanes, word));
      ranks(column, word, thread, step, work) = string_of(column).ranks(grid, word);
    }
    const Factors factors = layout.encoding ? share_factors(decoder, pairs) : Factors{};
    const Expr of_step = run * kRunPairs + pair;
    const auto entries = [&](const Expr& entry) {
      return ranks(column, entry, thread, step, work);
    };
    weights(column, pair, thread, run, step, work) =
        layout.codes.has_grid() ? decoder.decode_entries(entries, string_of(column).flags(),
                                                         of_step, factors, column % 2)
                                : decoder.decode(codes_of(column), of_step, factors, column % 2);
  }

  Factors share_factors(const PairDecoder& decoder, const PairArithmetic& pairs) {
    std::array<Func, layouts::kFactors.size()> by_factor;
    for (const Factor factor : layouts::kFactors) {
      const int bytes = bytes_of(layout.scales.numbers[factor]);
      if (bytes == 0) continue;
      const Expr of_step = is_of_group(factor) ? thread % kQuadLanes * groups_of_run() + group : 0;
      const Expr quad = of_step * (kLanes / kQuadLanes) + thread % kLanes / kQuadLanes;
      by_factor[factor] = numbers.emplace_back("numbers_" + std::to_string(factor));
      numbers.back()(word, group, thread, step, work) =
          of_record(layout.start_of(factor) + quad * bytes + word);
    }
    const auto of_column = [&](const Expr& own) {
      Factors exact = factors_of(layout, [&](Factor factor) {
        const Number number = layout.scales.numbers[factor];
        const Expr byte = own * bytes_of(number);
        const Expr its_group = is_of_group(factor) ? Expr(group) : 0;
        return number_in(number, by_factor[factor](byte / 4, its_group, thread, step, work),
                         byte % 4);
      });
      if (layout.codes.has_grid()) exact.scale = string_of(own).scale(exact.scale, group);
      return decoder.adapted(exact);
    };
    const auto shared = [&](const std::string& name, Expr Factors::* which) {
      Expr rounded = pairs.round(of_column(2 * column).*which, of_column(2 * column + 1).*which);
      if (which == &Factors::scale && gains.defined())
        rounded = pairs.multiply(rounded, gains(column, thread, work));
      made.emplace_back("made_" + name)(column, group, thread, step, work) = rounded;
      const Expr maker = layout.has_groups() ? thread / kQuadLanes * kQuadLanes + run : thread;
      taken.emplace_back("taken_" + name)(column, group, thread, run, step, work) =
          made.back()(column, group, maker, step, work);
      const Expr its_group =
          (layout.codes.has_grid() ? run : pair) * 8 / layout.scales.group_values;
      return Expr(taken.back()(column / 2, its_group, thread, run, step, work));
    };
    const Expr scale = shared("scale", &Factors::scale);
    return {scale, layout.scales.has_offset() ? shared("offset", &Factors::offset) : Expr()};
  }
};

}  // namespace halmoe::algorithms::records
