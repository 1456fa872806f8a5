// The directory of a cache of experts, run on the host against a plain model of the cache.

#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "generators/algorithms/paging.h"

namespace halmoe::algorithms {
namespace {

/// Drops the expert that was used the longest ago. A call uses its experts in the order of its
/// rows.
struct PlainCache {
  int experts;
  std::vector<int> held;
  int64_t hits = 0, misses = 0;

  [[nodiscard]] bool holds(int expert) const { return std::ranges::count(held, expert) > 0; }

  /// Each expert of a call once.
  std::vector<int> count(const std::vector<int>& ids) {
    std::vector<int> picked;
    for (const int id : ids) {
      if (id < 0 || id >= experts || std::ranges::count(picked, id) > 0) continue;
      picked.push_back(id);
      ++(holds(id) ? hits : misses);
    }
    return picked;
  }

  void use(const std::vector<int>& ids) {
    const auto slots = std::ssize(held);
    for (const int expert : count(ids)) {
      std::erase(held, expert);
      held.push_back(expert);
    }
    held.erase(held.begin(), held.end() - slots);
  }
};

class DirectoryTest : public testing::TestWithParam<std::pair<int, int>> {
 protected:
  DirectoryTest() {
    words.fill(0);
    for (int expert = 0; expert < at.experts; ++expert)
      words(at.ranks() + expert) = expert < at.slots ? expert : -1;
    std::iota(contents.begin(), contents.end(), 0);
    std::ranges::copy(contents, &words(0) + at.slots_by_rank());
    // So that a count soon carries into its high word.
    model = {at.experts, contents, (int64_t{1} << 32) - 20, (int64_t{1} << 32) - 20};
    counts()(0) = model.hits;
    counts()(1) = model.misses;
    input.set(words);
  }

  Buffer<int64_t> counts() { return Buffer<int64_t>(reinterpret_cast<int64_t*>(words.data()), 2); }

  /// Some repeat, and some are bad.
  std::vector<int> random_ids(int rows) {
    std::vector<int> ids(rows);
    for (int& id : ids) {
      const std::array bad{-1, at.experts, INT32_MAX, INT32_MIN};
      id = random() % 8 == 0 ? bad.at(random() % bad.size())
                             : static_cast<int>(random() % at.experts);
    }
    return ids;
  }

  const layouts::cuda::Directory<int> at{GetParam().first, GetParam().second};
  Buffer<int32_t> words{at.words()};
  ImageParam input{Int(32), 1}, list{Int(32), 1};
  std::vector<int> contents = std::vector<int>(at.slots);  ///< By slot.
  PlainCache model;
  std::mt19937 random{3};
};

INSTANTIATE_TEST_SUITE_P(, DirectoryTest,
                         testing::Values(std::pair(1, 1), std::pair(9, 1), std::pair(16, 4),
                                         std::pair(16, 16), std::pair(128, 32)));

TEST_P(DirectoryTest, KeepsTheExpertsThatWereUsedLast) {
  Pipeline update(update_directory(input, {at.experts, at.slots}, list, list.width()).out);
  for (int call = 0; call < 100; ++call) {
    std::vector<int> ids = random_ids(1 + static_cast<int>(random() % std::min(at.slots, 10)));
    list.set(Buffer<int32_t>(ids.data(), static_cast<int>(ids.size())));
    words.copy_from(Buffer<int32_t>(update.realize({at.words()})));
    const int64_t misses_before = model.misses;
    model.use(ids);

    int fetched = 0;
    for (int row = 0; row < std::ssize(ids); ++row) {
      if (words(at.row_fetches() + row) < 0) continue;
      contents.at(words(at.row_slots() + row)) = words(at.row_fetches() + row);
      ++fetched;
    }
    ASSERT_EQ(fetched, model.misses - misses_before);
    for (int row = 0; row < std::ssize(ids); ++row) {
      const int in_slot = contents.at(words(at.row_slots() + row));
      ASSERT_TRUE(in_slot == ids[row] || ids[row] < 0 || ids[row] >= at.experts);
    }
    for (int rank = 0; rank < at.slots; ++rank) {
      ASSERT_EQ(contents.at(words(at.slots_by_rank() + rank)), model.held[rank]);
      ASSERT_EQ(words(at.ranks() + model.held[rank]), rank);
    }
    ASSERT_EQ(std::count(&words(at.ranks()), &words(at.slots_by_rank()), -1),
              at.experts - at.slots);
    ASSERT_EQ(std::pair(counts()(0), counts()(1)), std::pair(model.hits, model.misses));
  }
}

TEST_P(DirectoryTest, NumbersThePromptsMisses) {
  std::vector<int> ids = random_ids(at.experts);
  std::vector<int> ends(at.experts);
  for (int expert = 0; expert < at.experts; ++expert)
    ends[expert] =
        (expert > 0 ? ends[expert - 1] : 0) + static_cast<int>(std::ranges::count(ids, expert));
  list.set(Buffer<int32_t>(ends.data(), at.experts));
  const Var i("i");
  PlaceMisses stages = place_misses(input, {at.experts, at.slots}, list, lambda(i, counts()(i)));
  const Buffer<int32_t> placed = stages.out.realize({at.experts, 2});
  const Buffer<int64_t> after = stages.counts.realize({2});

  std::vector<int> picked = model.count(ids);
  std::ranges::sort(picked);
  std::vector<int> missed;
  for (const int expert : picked) {
    EXPECT_EQ(placed(expert, 0), model.holds(expert) ? expert : at.slots + std::ssize(missed));
    if (!model.holds(expert)) missed.push_back(expert);
  }
  missed.resize(at.experts, -1);
  EXPECT_EQ(std::vector(&placed(0, 1), &placed(0, 1) + at.experts), missed);
  EXPECT_EQ(std::pair(after(0), after(1)), std::pair(model.hits, model.misses));
}

}  // namespace
}  // namespace halmoe::algorithms
