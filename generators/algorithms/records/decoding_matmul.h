// The product of 16-bit activations and packed records, which each thread decodes as it goes.
#pragma once

#include "generators/algorithms/records/pair_decoder.h"
#include "generators/algorithms/records/tall_matmul.h"

namespace halmoe::algorithms::records {

struct DecodingMatmul : TallMatmul {
  Var pair{"pair"}, group{"group"}, run{"run"};
  RDom of_records;            ///< (word, vector)
  Func codes{"codes"};        ///< (column, word, thread, step, work)
  std::vector<Func> numbers;  ///< (word, group, thread, step, work), for each Factor that there is
  /// The scale, and the offset if there is one, of two columns in a word. Each lane of a quad makes
  /// those of one run: (two columns, group, thread, step, work). The others take them from it:
  /// (two columns, group, thread, run, step, work).
  std::vector<Func> made, taken;
  Func weights{"decoded"};  ///< (column, pair, thread, run, step, work)

  const RecordLayout& layout;

  DecodingMatmul(const RecordLayout& layout, const RecordTileShape& shape)
      : TallMatmul(shape), layout(layout) {}

  /// `records` is (word, vector, step, work), of which the strip has `slabs` or more.
  void multiply(const PairArithmetic& pairs, const Rows& from, const Func& records,
                const Expr& slabs) {
    stage_activations(from);
    const int vectors = layout.words() / kVectorWords;
    RDom& r = of_records = RDom({{0, kVectorWords}, {0, shape.warps * vectors}}, "of_records");
    r.where(r.y < slabs * vectors);
    staged(shape.activation_words() + r.y * kVectorWords + r.x, step, work) =
        records(r.x, r.y, step, work);

    decode(pairs);
    start_terms(from, kRunDepth);
    const Expr holder = thread / kQuadLanes * kQuadLanes + term.x % 8 / 2;
    add_terms(pairs.type(), weights(column, term.x / 8, holder, term.y, term.z, work), kRunDepth);
  }

 private:
  [[nodiscard]] int groups_of_run() const { return kRunDepth / layout.scales.group_values; }

  [[nodiscard]] Expr of_record(const Expr& index) const {
    return staged(shape.activation_words() + thread / kLanes * layout.words() + index, step, work);
  }

  void decode(const PairArithmetic& pairs) {
    const PairDecoder decoder(layout, pairs);
    codes(column, word, thread, step, work) =
        of_record((word * kLanes + thread % kLanes) * kLaneColumns + column);
    Factors factors;
    if (layout.encoding) factors = share_factors(decoder, pairs);
    weights(column, pair, thread, run, step, work) =
        decoder.decode([&](const Expr& index) { return codes(column, index, thread, step, work); },
                       run * (kRunDepth / 8) + pair, factors, column % 2);
    sum_factor = decoder.divisor();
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
      return decoder.adapted(factors_of(layout, [&](Factor factor) {
        const Number number = layout.scales.numbers[factor];
        const Expr byte = own * bytes_of(number);
        const Expr its_group = is_of_group(factor) ? Expr(group) : 0;
        return number_in(number, by_factor[factor](byte / 4, its_group, thread, step, work),
                         byte % 4);
      }));
    };
    const auto shared = [&](const std::string& name, Expr Factors::* which) {
      made.emplace_back("made_" + name)(column, group, thread, step, work) =
          pairs.round(of_column(2 * column).*which, of_column(2 * column + 1).*which);
      const Expr maker = layout.has_groups() ? thread / kQuadLanes * kQuadLanes + run : thread;
      taken.emplace_back("taken_" + name)(column, group, thread, run, step, work) =
          made.back()(column, group, maker, step, work);
      const Expr its_group = pair * 8 / layout.scales.group_values;
      return Expr(taken.back()(column / 2, its_group, thread, run, step, work));
    };
    const Expr scale = shared("scale", &Factors::scale);
    return {scale, layout.scales.has_offset() ? shared("offset", &Factors::offset) : Expr()};
  }
};

}  // namespace halmoe::algorithms::records
