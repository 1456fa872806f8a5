// Packs one stored matrix into records, which start as zeros.
#pragma once

#include "generators/algorithms/quantized/dequantize.h"
#include "generators/algorithms/records/codes.h"

namespace halmoe::algorithms::records {

/// A matrix as its owner stores it, at any alignment. Each of its rows becomes a column.
class StoredMatrix {
 public:
  Source source;
  Func elements;  ///< (byte, element, row). Quantised elements are single bytes.
  Expr depth;
  /// The rest is for scales that lie apart.
  Expr format;  ///< A QuantFormat.
  Func scales;  ///< (byte, group, row). Each has four bytes, of which the last ones may repeat.
  Expr scale_type;
  Func zeros;  ///< (group, row)
  Expr has_zeros;
  Expr rows_of_scale, depth_of_scale, first_row;

  /// 0 past the last depth.
  [[nodiscard]] Expr code(const RecordLayout& layout, const Expr& at, const Expr& row) const {
    const Expr within = min(at, depth - 1);
    Expr stored;
    if (source == Source::blocks) {
      stored = readers::bits_of(in_block(layout, within, row).quad, within % 4 * 8, 8);
    } else if (source == Source::floats) {
      stored = joined([&](int byte) { return elements(byte, within, row); }, layout.codes.bits / 8);
    } else if (layout.encoding) {
      stored = code_apart(layout.codes.bits, within, row);
      if (layout.encoding == Encoding::int8) stored = stored ^ 0x80;
    } else {
      stored = reinterpret<uint32_t>(value_apart(within, row));
    }
    return select(at < depth, stored, 0);
  }

  /// The bits of a factor of the weight at that depth, or 0 past the last.
  [[nodiscard]] Expr number(const RecordLayout& layout, Factor factor, const Expr& at,
                            const Expr& row) const {
    const Expr within = min(at, depth - 1);
    const Number number = layout.scales.numbers[factor];
    Expr bits;
    if (source == Source::blocks) {
      bits = in_block(layout, within, row).factors[factor];
      if (layout.codes.has_grid()) bits *= layout.grid.divisor;
      if (bits.type().is_float()) bits = narrow(DType::f16, bits);
    } else if (factor == layouts::kGroupOffset || factor == layouts::kBlockOffset) {
      bits = zero(layout.encoding == Encoding::int8, within, row);
    } else {
      bits = number == Number::f32 ? reinterpret<uint32_t>(scale(within, row))
                                   : scale_bits(within, row);
    }
    return select(at < depth, cast<uint32_t>(bits), 0);
  }

  /// A word of the GridString of lane `place`, in a step.
  [[nodiscard]] Expr string_word(const RecordLayout& layout, int word, const Expr& place,
                                 const Expr& step, const Expr& row) const {
    const auto coded = [&](int weight) {
      const Expr at = depth_of(DepthOrder::by_lane, {place, weight / 4 * 2, 0});
      return in_block(layout, step * kRecordDepth + at, row);
    };
    Expr all = cast<uint32_t>(0);
    const auto put = [&](const Expr& first_bit, int bits, const Expr& field) {
      const auto first = *Internal::as_const_int(Internal::simplify(first_bit)) - 32 * word;
      if (first > -bits && first < 32)
        all = all | shifted_left(cast<uint32_t>(field), static_cast<int>(first));
    };
    for (int weight = 0; weight < kLaneDepth; ++weight) {
      const Coded own = coded(weight);
      if (weight % (kLaneDepth / layout.grid.flags) == 0)
        put(flag_bit(layout, weight), 1, readers::bits_of(own.flags, weight % 4 * 8 + 3, 1));
      if (const int values = layout.codes.entry_values; weight % values == 0)
        put(first_index_bit(layout, weight / values), layout.grid.index_bits, own.entry);
      if (const int values = layout.scales.group_values; weight % values == 0) {
        put(first_scale_bit(layout, weight / values), layout.grid.scale_bits,
            own.factors[layouts::kGroupScale] / 2);
      }
    }
    return all;
  }

 private:
  static Expr joined(const std::function<Expr(int)>& byte, int count = 4) {
    Expr word = cast<uint32_t>(byte(0));
    for (int i = 1; i < count; ++i) word = word | (cast<uint32_t>(byte(i)) << (8 * i));
    return word;
  }

  [[nodiscard]] Coded in_block(const RecordLayout& layout, const Expr& at, const Expr& row) const {
    const Encoding encoding = layout.encoding.value_or(Encoding{});
    const Format& stored = format_of(encoding);
    const auto words_from = [&](int first) {
      return [&, first](const Expr& index) {
        const Expr start = at / stored.block_values * stored.block_bytes + first + 4 * index;
        return joined([&](int byte) { return elements(0, start + byte, row); });
      };
    };
    return read_block(encoding,
                      {words_from(stored.parts.header_byte), words_from(stored.parts.body_byte)},
                      {at % stored.block_values / kStepValues, at % kStepValues / 4,
                       at % kStepValues / stored.scales.group_values});
  }

  [[nodiscard]] Expr code_apart(const Expr& bits, const Expr& at, const Expr& row) const {
    const Expr byte = cast<uint32_t>(elements(0, select(bits == 4, at / 2, at), row));
    return select(bits == 4, readers::bits_of(byte, at % 2 * 4, 4), byte);
  }

  [[nodiscard]] Expr scale_bits(const Expr& at, const Expr& row) const {
    const Expr last = select(is(scale_type, DType::f32), 3, is(scale_type, DType::u8), 0, 1);
    return joined([&](int byte) {
      return scales(min(byte, last), at / depth_of_scale, (first_row + row) / rows_of_scale);
    });
  }

  [[nodiscard]] Expr scale(const Expr& at, const Expr& row) const {
    const Expr bits = scale_bits(at, row);
    return select(is(scale_type, DType::f32), reinterpret<float>(bits),                   //
                  is(scale_type, DType::f16), widen(DType::f16, cast<uint16_t>(bits)),    //
                  is(scale_type, DType::bf16), widen(DType::bf16, cast<uint16_t>(bits)),  //
                  widen_e8m0(bits & 0xff));
  }

  /// A signed zero gets 128 added, as its codes do.
  [[nodiscard]] Expr zero(const Expr& is_signed, const Expr& at, const Expr& row) const {
    const Expr stored =
        cast<int32_t>(zeros(at / depth_of_scale, (first_row + row) / rows_of_scale));
    return select(is_signed, select(has_zeros, stored, 0) ^ 0x80, select(has_zeros, stored, 8));
  }
  [[nodiscard]] Expr zero(bool is_signed, const Expr& at, const Expr& row) const {
    return zero(Internal::make_bool(is_signed), at, row);
  }

  /// For groups that no record holds.
  [[nodiscard]] Expr value_apart(const Expr& at, const Expr& row) const {
    const Expr is_signed = is(format, QuantFormat::int8);
    const Expr code = code_apart(select(is(format, QuantFormat::int4), 4, 8), at, row);
    const Expr level =
        cast<int32_t>(select(is_signed, code ^ 0x80, code)) - zero(is_signed, at, row);
    return select(is(format, QuantFormat::fp8), widen_e4m3(code), cast<float>(level)) *
           scale(at, row);
  }

  static Expr is(const Expr& value, auto kind) { return value == static_cast<int>(kind); }
};

struct PackRecords {
  Func gathered{"gathered"};   ///< (word, place, row, step)
  RDom of_codes;               ///< The same.
  std::vector<RDom> of_bytes;  ///< (byte, group, row, step), for the tails and for each Factor
  /// (word or byte of all slabs, step). They are views of the same memory.
  Func words{"code_words"}, bytes{"number_bytes"};
};

/// Row r becomes column `first_column + r * column_step`.
inline PackRecords pack_records(const RecordLayout& layout, const StoredMatrix& from,
                                const Expr& rows, const Expr& first_column,
                                const Expr& column_step) {
  PackRecords s;
  const Var word("word");
  const Var place("place");
  const Var row("row");
  const Var step("step");
  const int bits = layout.codes.bits;
  const auto code = [&](const Expr& pair, const Expr& half) {
    return from.code(layout, step * kRecordDepth + depth_of(order_of(layout), {place, pair, half}),
                     row);
  };
  if (layout.codes.has_grid()) {
    std::vector<Expr> words(layout.code_words());
    for (int i = 0; i < std::ssize(words); ++i)
      words[i] = from.string_word(layout, i, place, step, row);
    s.gathered(word, place, row, step) = mux(word, words);
  } else if (bits == 32) {
    s.gathered(word, place, row, step) = code(word / 2, word % 2);
  } else {
    const RDom part({{0, 2}, {0, 16 / bits + (16 % bits == 0 ? 0 : 2)}}, "part");
    const Expr pair = word * 16 / bits + part.y;
    const Expr start = pair * bits - word * 16;
    const Expr moved =
        (code(min(pair, kLanePairs - 1), part.x) << 16) >> cast<uint32_t>(16 - min(start, 0));
    const Expr in_half =
        select(start < 16, (moved << cast<uint32_t>(clamp(start, 0, 15))) & 0xffff, 0);
    s.gathered(word, place, row, step) = cast<uint32_t>(0);
    s.gathered(word, place, row, step) =
        s.gathered(word, place, row, step) | (in_half << cast<uint32_t>(16 * part.x));
  }

  const Expr steps = (from.depth + (kRecordDepth - 1)) / kRecordDepth;
  const auto slab_of = [&](const Expr& r) {
    return (first_column + r * column_step) / kRecordColumns;
  };
  const auto column_of = [&](const Expr& r) {
    return (first_column + r * column_step) % kRecordColumns;
  };
  const RDom& c = s.of_codes =
      RDom({{0, layout.code_words()}, {0, kQuadLanes}, {0, rows}, {0, steps}}, "of_codes");
  s.words(word, step) = undef<uint32_t>();
  s.words(slab_of(c.z) * layout.words() + code_word(column_of(c.z), c.y, c.x), c.w) =
      arrange(layout.codes.book, s.gathered(c.x, c.y, c.z, c.w));

  s.bytes(word, step) = undef<uint8_t>();
  if (const int nibbles = layout.tail_nibbles(); nibbles > 0) {
    const RDom& t = s.of_bytes.emplace_back(
        Region{{0, nibbles}, {0, kQuadLanes / 2}, {0, rows}, {0, steps}}, "of_tails");
    const auto nibble = [&](const Expr& at) {
      const Expr tail =
          from.string_word(layout, layout.code_words(), 2 * t.y + at / nibbles, t.w, t.z);
      return readers::bits_of(tail, at % nibbles * 4, 4);
    };
    s.bytes(
        slab_of(t.z) * 4 * layout.words() + tail_byte(layout, column_of(t.z), t.y * nibbles + t.x),
        t.w) = cast<uint8_t>(nibble(2 * t.x) | (nibble(2 * t.x + 1) << 4));
  }
  for (const Factor factor : layouts::kFactors) {
    if (!layout.scales.has(factor)) continue;
    const int groups = layout.groups_of(factor);
    const RDom& n = s.of_bytes.emplace_back(
        Region{{0, bytes_of(layout.scales.numbers[factor])}, {0, groups}, {0, rows}, {0, steps}},
        "of_numbers_" + std::to_string(factor));
    const Expr at = n.w * kRecordDepth + n.y * (kRecordDepth / groups);
    s.bytes(
        slab_of(n.z) * 4 * layout.words() + number_byte(layout, factor, column_of(n.z), n.y) + n.x,
        n.w) = cast<uint8_t>(from.number(layout, factor, at, n.z) >> cast<uint32_t>(8 * n.x));
  }
  return s;
}

struct ColumnFactors {
  Func has_nan{"has_nan"}, out{"column_factors"};
};

/// `scale`, or NaN where one of a row's first `fp8_codes` bytes is FP8's.
inline ColumnFactors column_factors(const Func& bytes, const Expr& fp8_codes, const Expr& scale) {
  ColumnFactors s;
  const Var row("row");
  const RDom code(0, fp8_codes, "code");
  s.has_nan(row) = Internal::const_false();
  s.has_nan(row) = s.has_nan(row) || (bytes(code, row) & 0x7f) == 0x7f;
  s.out(row) = select(s.has_nan(row), reinterpret<float>(Expr(0x7fc00000U)), scale);
  return s;
}

}  // namespace halmoe::algorithms::records
