// Stored blocks, turned so that a vector holds the same word of several columns.
#pragma once

#include "generators/algorithms/block_formats.h"

namespace halmoe::algorithms {

/// Each column of a vector gives a piece of four words. Listing the even words of them all before
/// the odd ones, twice over, sorts them by word. Each vector of that is one shuffle.
struct TurnedPieces {
  Var byte{"byte"}, element{"element"}, piece{"piece"}, block{"block"}, vector{"vector"};
  Func loaded, words, half_turned, turned;

  TurnedPieces() = default;

  /// `byte_of(byte, column, block)` reads the source.
  TurnedPieces(const std::string& name, int lanes, const auto& byte_of)
      : loaded(name + "_loaded"),
        words(name + "_words"),
        half_turned(name + "_half_turned"),
        turned(name) {
    loaded(byte, piece, block, vector) =
        byte_of(16 * piece + byte % 16, vector * lanes + byte / 16, block);
    words(element, piece, block, vector) =
        word_at([&](const Expr& at) { return loaded(at, piece, block, vector); }, 4 * element);
    const auto shuffled = [&](const Func& from) {
      return from(element % (2 * lanes) * 2 + element / (2 * lanes), piece, block, vector);
    };
    half_turned(element, piece, block, vector) = shuffled(words);
    turned(element, piece, block, vector) = shuffled(half_turned);
  }
};

struct StoredColumns {
  Encoding encoding;
  int lanes;
  TurnedPieces header, body;

  /// From bytes(byte, column).
  StoredColumns(Encoding encoding, const Func& bytes, int lanes)
      : encoding(encoding), lanes(lanes) {
    const auto from = [&](int first_byte) {
      return [&, first_byte](const Expr& byte, const Expr& column, const Expr& block) {
        return bytes(block * bytes_of_block(encoding) + first_byte + byte, column);
      };
    };
    header = {"header", lanes, from(format_of(encoding).parts.header_byte)};
    body = {"body", lanes, from(format_of(encoding).parts.body_byte)};
  }

  [[nodiscard]] Coded read(const Expr& column, const Expr& block, const BlockPlace& at) const {
    const auto word = [&](const Func& turned, const Expr& index, const Expr& piece) {
      return turned(index * lanes + column % lanes, piece, block, column / lanes);
    };
    return read_block(encoding,
                      {[&](const Expr& index) { return word(header.turned, index, 0); },
                       [&](const Expr& index) { return word(body.turned, index % 4, index / 4); }},
                      at);
  }
};

}  // namespace halmoe::algorithms
