// From a tile's sums to the words that its threads store, a chunk of 32 columns at a time. In 16
// bits, the four lanes that share a row first trade words, so that each has eight adjacent columns.
#pragma once

#include "generators/algorithms/gpu/tiled_matmul.h"
#include "generators/algorithms/gpu/work.h"

namespace halmoe::algorithms {

struct TileEpilogue {
  Var word{"word"}, vector{"vector"}, chunk{"chunk"};
  /// Each is (word, [vector,] down, chunk, thread, work). The first reads the sums.
  std::vector<Func> stages;
  /// Later ones, which would take too many registers for all of a thread's rows at once.
  std::vector<Func> by_row;
  /// Each is (word, down, chunk, thread, work): four adjacent words of an input.
  std::vector<Func> loaded;
  Func target{"target"};              ///< (down, thread, work): the output's row, or -1
  std::vector<Func> of_rows{target};  ///< All the stages that have those axes.
  RDom stored;                        ///< (word, vector, down, chunk, thread, round, block)
  Func out{"stored_words"};

  const TiledMatmul& s;
  DType to;
  PairArithmetic pairs;
  int vectors = to == DType::f32 ? 4 : 1;  ///< That a thread stores of each row of a chunk.

  TileEpilogue(const TiledMatmul& s, DType to, bool is_named) : s(s), to(to), pairs(to, is_named) {}

  /// The result whose column 8 * across + 2 * (thread % 4) + pair is `value(pair, across)`.
  Func in_pairs(const std::function<Expr(const Expr&, const Expr&)>& value) {
    if (to == DType::f32) {
      Func result = add_result();
      result(at(word, vector)) = reinterpret<uint32_t>(value(word, chunk * 4 + vector));
      return result;
    }
    const Func traded = trade(value(0, chunk * 4 + word), value(1, chunk * 4 + word));
    Func result = add_result();
    result(at(word, vector)) = traded(at(word));
    return result;
  }

  /// The 16-bit result whose column 4 * across + thread % 4 is `value(across)`.
  Func one_by_one(const std::function<Expr(const Expr&)>& value) {
    const Func traded = trade(value(chunk * 8 + 2 * word), value(chunk * 8 + 2 * word + 1));
    Func result = add_result();
    result(at(word, vector)) =
        halves_of(traded(at(word % 2 * 2)), traded(at(word % 2 * 2 + 1)), word / 2);
    return result;
  }

  /// Two 16-bit results as they are, or where `is_wanted`, the two halves of their columns in
  /// turns.
  std::array<Func, 2> interleaved(const std::array<Func, 2>& both, const Expr& is_wanted) {
    std::array<Func, 2> halves;
    for (const int half : {0, 1}) {
      const auto of = [&](const Func& part) { return part(at(2 * half + word / 2, vector)); };
      halves.at(half) = add_result();
      halves.at(half)(at(word, vector)) =
          select(is_wanted, halves_of(of(both[0]), of(both[1]), word % 2),
                 both.at(half)(at(word, vector)));
    }
    return halves;
  }

  /// Starts the output. A piece of work writes `width` columns. Returns the piece of `stored`.
  Expr start_storing(int width, const Expr& works, const Expr& multiprocessors) {
    const Rounds rounds(works, s.shape.is_persistent, multiprocessors);
    stored = RDom({{0, words()},
                   {0, vectors},
                   {0, s.shape.warp_rows / 8},
                   {0, width / layouts::cuda::kChunkColumns},
                   {0, s.shape.threads()},
                   {0, rounds.count},
                   {0, rounds.blocks}},
                  "stored");
    return rounds.work(stored[5], stored[6]);
  }

  /// Writes one result to a buffer (word, row, ...), or several to buffers (word, vector, row),
  /// whose vectors may then take turns. A piece of work starts at `first_column` of `columns`.
  void store(const std::vector<Func>& results, const Expr& work,
             const std::function<Expr(const Expr&)>& first_column, const Expr& columns,
             const std::vector<Expr>& outer = {}) {
    const int lanes = words() * 4 / size_of(to);
    const auto position_of = [&](const Expr& its_vector, const Expr& its_chunk, const Expr& thread,
                                 const Expr& its_work) {
      return first_column(its_work) / lanes + (its_chunk * vectors + its_vector) * 4 + thread % 4;
    };
    // A stage of its own, or Halide would skip the others where it fails, and keep their registers.
    Func kept = add("kept_row");
    kept(at(vector)) = select(position_of(vector, chunk, s.thread, s.work) < columns / lanes,
                              target(s.down, s.thread, s.work), -1);
    const Expr position = position_of(stored[1], stored[3], stored[4], work);
    const Expr row = kept(stored[1], stored[2], stored[3], stored[4], work);
    stored.where(row >= 0);
    std::vector<Expr> place{position * words() + stored[0], any_index(row)};
    if (results.size() > 1) place = {stored[0], position, any_index(row)};
    place.insert(place.end(), outer.begin(), outer.end());
    std::vector<Expr> stored_words;
    stored_words.reserve(results.size());
    for (const Func& result : results)
      stored_words.push_back(result(stored[0], stored[1], stored[2], stored[3], stored[4], work));
    out(std::vector<Var>(place.size())) = Tuple(std::vector(results.size(), undef<uint32_t>()));
    out(place) = Tuple(stored_words);
  }

 protected:
  [[nodiscard]] int words() const { return to == DType::f32 ? 2 : 4; }

  template <class... Inner>
  [[nodiscard]] std::vector<Expr> at(const Inner&... inner) const {
    return {inner..., s.down, chunk, s.thread, s.work};
  }

  Func add(const std::string& name) { return stages.emplace_back(name); }
  Func add_result() { return add("result"); }

  /// The low halves of two words, or their high halves.
  [[nodiscard]] Expr halves_of(const Expr& first, const Expr& second, const Expr& half) const {
    return pairs.permute(first, second, select(half == 0, Expr(0x5410U), Expr(0x7632U)));
  }

  /// The thread whose number differs in that bit.
  [[nodiscard]] Expr partner(int bit) const {
    return s.thread / (2 * bit) * (2 * bit) + (s.thread + bit) % (2 * bit);
  }

 private:
  /// Transposes the 4 x 4 words of a quad of lanes, in two exchanges of two words.
  Func trade(const Expr& low, const Expr& high) {
    Func held = add("held");
    held(at(word)) = pairs.round(low, high);
    for (const int bit : {1, 2}) {
      const Expr is_upper = s.thread / bit % 2 == 1;
      const Expr lower_word = bit == 1 ? 2 * word : Expr(word);
      Func sent = add("sent");
      sent(at(word)) = select(is_upper, held(at(lower_word)), held(at(lower_word + bit)));

      Func received = add("received");
      received(at(word)) = sent(word, s.down, chunk, partner(bit), s.work);
      Func next = add("traded");
      next(at(word)) = select((word / bit % 2 == 1) == is_upper, held(at(word)),
                              received(at(bit == 1 ? word / 2 : word % 2)));
      held = next;
    }
    return held;
  }
};

}  // namespace halmoe::algorithms
