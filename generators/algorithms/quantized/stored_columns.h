// Stored blocks, turned so that a vector holds the same word of several columns.
#pragma once

#include "generators/algorithms/quantized/block_formats.h"

namespace halmoe::algorithms {

/// Each column of a vector gives a piece of 4 or 8 words. Listing the even words of them all before
/// the odd ones, two or three times over, sorts them by word. Each vector of that is one shuffle.
struct TurnedPieces {
  int words;
  int count;
  Var byte{"byte"}, element{"element"}, piece{"piece"}, block{"block"}, vector{"vector"};
  Func loaded;
  std::vector<Func> turns;  ///< The words as they lie, and then after each shuffle.

  /// Covers `count` bytes from `first_byte` of each block in bytes(byte, column). Longer pieces
  /// take fewer loads, and more registers. The last may overlap the one before.
  TurnedPieces(const std::string& name, const Func& bytes, int block_bytes, int first_byte,
               int count, int lanes)
      : words(lanes == 16 && count % 32 == 0 ? 8 : 4), count(count), loaded(name + "_loaded") {
    const int size = 4 * words;
    const Expr start = count % size == 0 ? size * piece : min(size * piece, count - size);
    loaded(byte, piece, block, vector) =
        bytes(block * block_bytes + first_byte + start + byte % size, vector * lanes + byte / size);
    turns.emplace_back(name)(element, piece, block, vector) =
        word_at([&](const Expr& at) { return loaded(at, piece, block, vector); }, 4 * element);
    const int half = words * lanes / 2;
    for (int sorted = 1; sorted < words; sorted *= 2) {
      const Expr shuffled = turns.back()(element % half * 2 + element / half, piece, block, vector);
      turns.emplace_back(name + "_turned")(element, piece, block, vector) = shuffled;
    }
  }

  /// Word `index` of the covered bytes.
  [[nodiscard]] Expr word(Expr index, const Expr& column, const Expr& of_block, int lanes) const {
    if (const int rest = count / 4 % words; rest != 0)
      index += index / (count / 4 - rest) * (words - rest);
    return turns.back()(index % words * lanes + column % lanes, index / words, of_block,
                        column / lanes);
  }
};

struct StoredColumns {
  Encoding encoding;
  int lanes;
  TurnedPieces header, body;

  /// From bytes(byte, column).
  StoredColumns(Encoding encoding, const Func& bytes, int lanes)
      : encoding(encoding),
        lanes(lanes),
        header("header", bytes, bytes_of_block(encoding), parts().header_byte, parts().header_bytes,
               lanes),
        body("body", bytes, bytes_of_block(encoding), parts().body_byte, parts().body_bytes,
             lanes) {}

  [[nodiscard]] const layouts::BlockParts& parts() const { return format_of(encoding).parts; }

  [[nodiscard]] StoredBlock block_at(const Expr& column, const Expr& block) const {
    const auto words_of = [&](const TurnedPieces& pieces) {
      return [=, this](const Expr& index) { return pieces.word(index, column, block, lanes); };
    };
    return {words_of(header), words_of(body)};
  }

  [[nodiscard]] Coded read(const Expr& column, const Expr& block, const BlockPlace& at) const {
    return read_block(encoding, block_at(column, block), at);
  }
};

}  // namespace halmoe::algorithms
