// The directory of a cache of experts, as 32-bit words on the device. The cache is always full.
#pragma once

namespace halmoe::layouts::cuda {

/// One block updates the directory, and holds it in shared memory meanwhile.
inline constexpr int kMostPagedExperts = 4096;
inline constexpr int kDirectoryThreads = 256;

/// Where each part starts. `Number` is an integer, or an expression.
template <class Number>
struct Directory {
  Number experts, slots;

  /// The hits and the misses so far, as two 64-bit integers, come first.
  static constexpr int kCountWords = 4;
  /// By expert: how many of the cached experts were last used before it, or -1 if it is not cached.
  [[nodiscard]] Number ranks() const { return kCountWords; }
  /// By rank.
  [[nodiscard]] Number slots_by_rank() const { return kCountWords + experts; }
  /// By row of the last call: its expert's slot, and the expert to fetch into it or else -1.
  [[nodiscard]] Number row_slots() const { return slots_by_rank() + slots; }
  [[nodiscard]] Number row_fetches() const { return row_slots() + slots; }
  [[nodiscard]] Number words() const { return row_fetches() + slots; }
};

}  // namespace halmoe::layouts::cuda
