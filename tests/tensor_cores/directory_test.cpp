// The directory of a cache of experts, run on the host against a plain model of the cache.

#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <set>

#include "generators/algorithms/gpu/paging.h"

namespace halmoe::algorithms {
namespace {

using namespace layouts::cuda;

/// Drops the experts of the lowest scores, and of equal ones the first.
struct PlainCache {
  int experts;
  std::set<int> held, early;
  std::vector<int> scores = std::vector<int>(experts);
  // So that a count soon carries into its high word.
  int64_t hits = (int64_t{1} << 32) - 20, misses = hits;

  /// Each expert of a call once.
  std::set<int> count(const std::vector<int>& ids, bool is_early = false) {
    std::set<int> picked(ids.begin(), ids.end());
    std::erase_if(picked, [&](int id) { return id < 0 || id >= experts; });
    for (const int expert : picked) {
      misses += held.contains(expert) ? 0 : 1;
      hits += held.contains(expert) && !is_early && !early.contains(expert) ? 1 : 0;
    }
    return picked;
  }

  void use(const std::vector<int>& ids, bool is_early) {
    const std::set<int> picked = count(ids, is_early);
    for (const int expert : picked) {
      if (held.contains(expert)) continue;
      held.erase(std::ranges::min(
          held, {}, [&](int other) { return std::pair(picked.contains(other), scores[other]); }));
      held.insert(expert);
      early.insert(expert);
    }
    if (is_early) return;
    early.clear();
    for (int& score : scores) score -= score / kScoreCalls;
    for (const int expert : picked) scores[expert] += kPickScore;
  }
};

class DirectoryTest : public testing::TestWithParam<std::pair<int, int>> {
 protected:
  DirectoryTest() {
    table.fill(0);
    for (int expert = 0; expert < table.width(); ++expert)
      table(expert, kExpertSlot) = expert < slots ? expert : -1;
    std::iota(contents.begin(), contents.end(), 0);
    model.held.insert(contents.begin(), contents.end());
    counts()(0) = model.hits;
    counts()(1) = model.misses;
    input.set(table);
  }

  Buffer<int64_t> counts() {
    return Buffer<int64_t>(reinterpret_cast<int64_t*>(&table(0, kCacheCounts)), 2);
  }

  /// Some repeat, and some are bad.
  std::vector<int> random_ids(int rows) {
    std::vector<int> ids(rows);
    for (int& id : ids) {
      const std::array bad{-1, experts, INT32_MAX, INT32_MIN};
      id = random() % 8 == 0 ? bad.at(random() % bad.size()) : static_cast<int>(random() % experts);
    }
    return ids;
  }

  const int experts = GetParam().first, slots = GetParam().second;
  Buffer<int32_t> table{(experts + kDirectoryBatch - 1) / kDirectoryBatch * kDirectoryBatch,
                        int{kDirectoryFields}};
  ImageParam input{Int(32), 2}, list{Int(32), 1};
  std::vector<int> contents = std::vector<int>(slots);  ///< By slot.
  PlainCache model{experts};
  std::mt19937 random{3};
};

INSTANTIATE_TEST_SUITE_P(, DirectoryTest,
                         testing::Values(std::pair(1, 1), std::pair(9, 1), std::pair(16, 4),
                                         std::pair(16, 16), std::pair(128, 32)));

TEST_P(DirectoryTest, KeepsTheExpertsThatArePickedMost) {
  Param<bool> is_early;
  UpdateDirectory stages = update_directory(input, experts, list, list.width(), is_early);
  for (Func stage : {stages.before, stages.firsts, stages.orders, stages.victims})
    stage.compute_root();
  for (auto& [sum, stage] : stages.sums) sum.compute_root();
  for (int call = 0; call < 300; ++call) {
    std::vector<int> ids = random_ids(1 + static_cast<int>(random() % std::min(slots, 10)));
    list.set(Buffer<int32_t>(ids.data(), static_cast<int>(ids.size())));
    is_early.set(random() % 3 == 0);
    table.copy_from(Buffer<int32_t>(stages.out.realize({table.width(), table.height()})));
    const int64_t misses_before = model.misses;
    model.use(ids, is_early.get());

    int fetched = 0;
    for (int row = 0; row < std::ssize(ids); ++row) {
      if (table(row, kRowFetch) < 0) continue;
      contents.at(table(row, kRowSlot)) = table(row, kRowFetch);
      ++fetched;
    }
    ASSERT_EQ(fetched, model.misses - misses_before);
    for (int row = 0; row < std::ssize(ids); ++row) {
      const int in_slot = contents.at(table(row, kRowSlot));
      ASSERT_TRUE(in_slot == ids[row] || ids[row] < 0 || ids[row] >= experts);
    }
    for (int expert = 0; expert < table.width(); ++expert) {
      const int slot = table(expert, kExpertSlot);
      ASSERT_EQ(slot < 0 ? -1 : contents.at(slot), model.held.contains(expert) ? expert : -1);
    }
    ASSERT_EQ(std::pair(counts()(0), counts()(1)), std::pair(model.hits, model.misses));
  }
}

TEST_P(DirectoryTest, NumbersThePromptsMisses) {
  std::vector<int> ids = random_ids(experts);
  std::vector<int> ends(experts);
  for (int expert = 0; expert < experts; ++expert)
    ends[expert] =
        (expert > 0 ? ends[expert - 1] : 0) + static_cast<int>(std::ranges::count(ids, expert));
  list.set(Buffer<int32_t>(ends.data(), experts));
  const Var i("i");
  PlaceMisses stages =
      place_misses(lambda(i, input(i, kExpertSlot)), experts, slots, list, lambda(i, counts()(i)));
  const Buffer<int32_t> placed = stages.out.realize({experts, 2});
  const Buffer<int64_t> after = stages.counts.realize({2});

  std::vector<int> missed;
  for (const int expert : model.count(ids)) {
    EXPECT_EQ(placed(expert, 0), model.held.contains(expert) ? expert : slots + std::ssize(missed));
    if (!model.held.contains(expert)) missed.push_back(expert);
  }
  missed.resize(experts, -1);
  EXPECT_EQ(std::vector(&placed(0, 1), &placed(0, 1) + experts), missed);
  EXPECT_EQ(std::pair(after(0), after(1)), std::pair(model.hits, model.misses));
}

}  // namespace
}  // namespace halmoe::algorithms
