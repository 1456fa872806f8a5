// Writes and reads block panels, which layouts/block_panels.h describes.
#pragma once

#include "generators/algorithms/quantized/stored_columns.h"

namespace halmoe::algorithms {

using Factors = std::array<Func, layouts::kFactors.size()>;

/// Some bits of every code, which fill as many words of a step.
struct CodePart {
  int first_bit;
  int bits;
};

inline std::vector<CodePart> parts_of(const layouts::Codes& codes) {
  const int low = static_cast<int>(std::bit_floor(static_cast<unsigned>(codes.bits)));
  if (low == codes.bits) return {{0, low}};
  return {{0, low}, {low, codes.bits - low}};
}

inline Type type_of(layouts::Number number) {
  const DType dtype = layouts::stored_type(number);
  if (dtype == DType::f32) return Float(32);
  return dtype == DType::i8 ? Int(8) : UInt(8 * size_of(dtype));
}

inline int groups_of_step(const Format& format) {
  return kStepValues / format.scales.group_values;
}

struct PackBlocks {
  Var position{"position"}, word{"word"}, step{"step"}, index{"index"}, panel{"panel"};
  StoredColumns for_codes;
  std::vector<StoredColumns> for_factors;  ///< Each output reads the blocks by itself.
  Func codes{"panel_codes"};
  Factors factors;
};

/// Packs bytes(byte, column). A factor without a plane is zeros, which nobody asks for.
inline PackBlocks pack_blocks(Encoding encoding, const Func& bytes, int lanes, int width) {
  PackBlocks s{.for_codes = {encoding, bytes, lanes}};
  const Format& format = format_of(encoding);
  const int steps = steps_of_block(encoding);
  const Expr column = s.panel * width + s.position;
  const auto quad = [&](const Expr& number) {
    return s.for_codes.read(column, s.step / steps, {s.step % steps, number, 0}).quad;
  };
  Expr stored;
  if (format.codes.has_grid()) {
    const StoredBlock block = s.for_codes.block_at(column, s.step);
    std::vector<Expr> words(layouts::run_words(format));
    for (int word = 0; word < std::ssize(words); ++word)
      words[word] = word < format.parts.body_bytes / 4 ? block.body(word) : block.header(0);
    stored = mux(s.word, words);
  } else if (format.codes.book == layouts::Codebook::e4m3) {
    stored = cast<uint8_t>(quad(s.word / 4) >> cast<uint32_t>(s.word % 4 * 8));
  } else {
    std::vector<Expr> words;
    for (const auto [first_bit, bits] : parts_of(format.codes)) {
      for (int word = 0; word < bits; ++word) {
        Expr& fields = words.emplace_back(cast<uint32_t>(0));
        for (int bit = 0; bit < 8; bit += bits)
          fields = fields | (field_of(quad(word + bit), first_bit, bits) << bit);
      }
    }
    stored = mux(s.word, words);
  }
  s.codes(s.position, s.word, s.step, s.panel) = stored;

  const int groups = groups_of_step(format);
  for (const layouts::Factor factor : layouts::kFactors) {
    const StoredColumns& source = s.for_factors.emplace_back(encoding, bytes, lanes);
    const Coded coded = is_of_group(factor)
                            ? source.read(column, s.index / (groups * steps),
                                          {s.index / groups % steps, 0, s.index % groups})
                            : source.read(column, s.index, {0, 0, 0});
    const Expr number = format.codes.has_grid() ? Expr(0) : coded.factors[factor];
    s.factors[factor](s.position, s.index, s.panel) =
        number.defined() ? cast(type_of(format.scales.numbers[factor]), number) : cast<uint8_t>(0);
  }
  return s;
}

struct PackNumbers {
  Var position{"position"}, index{"index"}, panel{"panel"};
  Func row{"source_row"}, out{"plane"};
};

/// How the factors of a matrix are shared, and where in it the packed part starts.
struct Sharing {
  Expr rows, values, first_row, first_value;
};

/// A factor's plane, with one number for every `step_values` weights, from numbers(group, row).
inline PackNumbers pack_numbers(const Func& numbers, const Sharing& sharing, const Expr& width,
                                const Expr& step_values, const Expr& columns) {
  PackNumbers s;
  s.row(s.position, s.panel) =
      (sharing.first_row + min(s.panel * width + s.position, columns - 1)) / sharing.rows;
  s.out(s.position, s.index, s.panel) = numbers(
      (sharing.first_value + s.index * step_values) / sharing.values, s.row(s.position, s.panel));
  return s;
}

struct Panels {
  Encoding encoding;
  int width;
  Func codes;
  Factors factors;
  Expr block_shift, last_block;

  /// For FP8, the quad is a single code, and `at.quad` its depth in the step. For a codebook
  /// format, `step` counts blocks.
  [[nodiscard]] Coded read(const Expr& column, const Expr& step, const BlockPlace& at) const {
    const Format& format = format_of(encoding);
    const auto word = [&](const Expr& index) {
      return codes(column % width, index, step, column / width);
    };
    if (format.codes.has_grid()) {
      const auto header = [&](const Expr& index) {
        return word(format.parts.body_bytes / 4 + index);
      };
      return read_block(encoding, {header, word}, at);
    }
    Coded coded;
    if (format.codes.book == layouts::Codebook::e4m3) {
      coded.quad = word(at.quad);
    } else {
      coded.quad = cast<uint32_t>(0);
      for (const auto [first_bit, bits] : parts_of(format.codes)) {
        const Expr field = field_of(word(first_bit + at.quad % bits), at.quad / bits * bits, bits);
        coded.quad = coded.quad | (field << first_bit);
      }
    }
    const Expr block = unsafe_promise_clamped(step >> cast<uint32_t>(block_shift), 0, last_block);
    for (const layouts::Factor factor : layouts::kFactors) {
      if (!format.scales.has(factor)) continue;
      const Expr index = is_of_group(factor) ? step * groups_of_step(format) + at.group : block;
      coded.factors[factor] = factors[factor](column % width, index, column / width);
    }
    return coded;
  }
};

}  // namespace halmoe::algorithms
