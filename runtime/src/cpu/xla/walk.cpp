#include "runtime/src/cpu/xla/walk.h"

#include <cstdlib>
#include <tuple>

#include "runtime/src/core/indices.h"
#include "runtime/src/core/memory.h"

namespace halmoe::internal::xla {
namespace {

using std::uint64_t;

template <class Index>
int64_t start_of(Index value, bool clips, int64_t last_start) {
  // No axis is this long, so a huge unsigned index stays out of bounds.
  if constexpr (std::is_same_v<Index, uint64_t>) value = std::min<Index>(value, INT64_MAX);
  return clips ? std::min(std::max<int64_t>(value, 0), last_start) : static_cast<int64_t>(value);
}

/// A window, as the loop that a kernel runs and the loops around it.
struct Runs {
  Nest outer;
  Loop run;
};

/// A window's elements are distinct, so they may be moved in any order: take that of the
/// destination's memory. A run stays within one slot.
Runs runs_of(const Nest& window, const Mover& mover) {
  Nest loops = window.merged();
  const auto distance = [&](const Loop& loop) {
    return std::pair(loop.step.slot, std::abs(mover.written(loop.step)));
  };
  std::ranges::sort(loops, std::greater(), distance);
  Runs runs{.outer = loops.merged()};
  const int last = runs.outer.depth() - 1;
  if (last >= 0 && runs.outer[last].step.slot == 0 && fits_kernel(runs.outer[last].step.operand) &&
      fits_kernel(runs.outer[last].step.sequence)) {
    runs.run = runs.outer.take(last);
  }
  return runs;
}

/// Collects windows' runs while they are alike.
class RunQueue {
 public:
  RunQueue(const Transfer& transfer, const Mover& mover) : transfer_(transfer), mover_(mover) {}

  void add(const Position& window, const Runs& runs) {
    if (runs.run.size != run_.size || runs.run.step != run_.step) {
      flush();
      run_ = runs.run;
    }
    runs.outer.for_each(window, [&](Position at) {
      if (transfer_.slots != nullptr) at = at + transfer_.slot_step * transfer_.slots[at.slot];
      list_.operand[list_.count] = at.operand;
      list_.sequence[list_.count] = at.sequence;
      if (++list_.count == RunList::kCapacity) flush();
    });
  }

  void flush() { mover_.flush(list_, run_); }

 private:
  const Transfer& transfer_;
  const Mover& mover_;
  Loop run_;
  RunList list_;
};

/// Lists the kept windows of `count` index vectors, for which there must be room. It has no
/// branch on an index: when cores split the operand, being kept is a coin toss.
template <class Index, bool kClips, bool kIsSingle>
void list_windows(const Transfer& t, const Position& first, const Position& by, int count,
                  RunList& list) {
  // Copies, which the stores to the list cannot alias.
  const Component single = t.component_storage[0];
  const Position step = by;
  const int components = kIsSingle ? 1 : t.component_count;
  const Index* index = static_cast<const Index*>(t.index) + first.index;
  int64_t batch = first.operand;
  int64_t sequence = first.sequence;
  int64_t listed = list.count;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i, batch += step.operand, sequence += step.sequence) {
    // Unsigned, because the offset of a window that is skipped may wrap.
    auto offset = static_cast<uint64_t>(batch);
    bool is_kept = true;
    for (int entry = 0; entry < components; ++entry) {
      const Component& c = kIsSingle ? single : t.component_storage[entry];
      const Index value = index[i * step.index + (kIsSingle ? 0 : c.index_offset)];
      const auto start = static_cast<uint64_t>(start_of(value, kClips, c.last_start));
      is_kept &= start - c.kept.begin < static_cast<uint64_t>(c.kept.size());
      offset += start * c.stride;
    }
    list.operand[listed] = static_cast<int64_t>(offset);
    list.sequence[listed] = sequence;
    listed += is_kept ? 1 : 0;
  }
  list.count = static_cast<int>(listed);
}

auto lister_for(const Transfer& t) {
  decltype(&list_windows<int64_t, true, true>) lister = nullptr;
  with_integer_type(t.index_type, [&]<class Index>(Index) {
    if (t.component_count == 1) {
      lister = t.clips ? list_windows<Index, true, true> : list_windows<Index, false, true>;
    } else {
      lister = t.clips ? list_windows<Index, true, false> : list_windows<Index, false, false>;
    }
  });
  return lister;
}

/// Returns how many of the `count` it took.
int64_t add_scalars(const Transfer& t, const Mover& mover, const Position& first, int64_t count) {
  constexpr int64_t kMostAtOnce = int64_t{1} << 16;
  const Range taken{0, count - count % layouts::kScalarGranule};
  for (int64_t i = 0; i < taken.end; i += kMostAtOnce) {
    mover.add_scalars(first + Position{.sequence = i, .index = i},
                      taken.from(i, kMostAtOnce).size(), t.components()[0].owned.end, t.index,
                      t.index_type, t.clips);
  }
  return taken.end;
}

void walk_whole_windows(const Transfer& t, const Mover& mover) {
  const Runs runs = runs_of(t.window, mover);
  RunQueue queue(t, mover);
  RunList windows;
  const auto flush = [&] {
    if (runs.outer.depth() == 0) return mover.flush(windows, runs.run);
    for (int i = 0; i < windows.count; ++i) {
      queue.add({.operand = windows.operand[i], .sequence = windows.sequence[i]}, runs);
    }
    windows.count = 0;
  };
  const auto lister = lister_for(t);
  const bool is_scalar = has_scalar_path(t, mover);
  Nest rows = t.batch.merged();
  const Loop row = rows.take(rows.depth() - 1);
  rows.for_each(t.origin, [&](const Position& first) {
    int64_t done = 0;
    if (is_scalar) {
      flush();
      done = add_scalars(t, mover, first, row.size);
    }
    while (done < row.size) {
      const int count = std::min<int64_t>(row.size - done, RunList::kCapacity - windows.count);
      lister(t, first + row.step * done, row.step, count, windows);
      done += count;
      if (windows.count > RunList::kCapacity * 3 / 4) flush();
    }
  });
  flush();
  queue.flush();
}

/// The slower way, for windows that may be cut or that have slots.
void walk_each_window(const Transfer& t, const Mover& mover) {
  const Runs whole = runs_of(t.window, mover);
  RunQueue queue(t, mover);
  Starts starts;
  Nest cut = t.window;
  t.batch.merged().for_each(t.origin, [&](Position at) {
    if (!locate(t, at, starts)) return;
    bool is_whole = true;
    for (int entry = 0; entry < t.component_count; ++entry) {
      const Component& c = t.components()[entry];
      if (!c.may_cut) continue;
      const Range inside{std::max<int64_t>(c.owned.begin - starts[entry], 0),
                         std::min(c.owned.end - starts[entry], c.window)};
      at = at + cut[c.axis].step * inside.begin;
      cut[c.axis].size = inside.size();
      is_whole = is_whole && inside.size() == c.window;
    }
    if (is_whole) return queue.add(at, whole);
    queue.add(at, runs_of(cut, mover));
  });
  queue.flush();
}

/// Columns of a matrix are such windows: each element lies in a cache line of its own, which the
/// windows of other index vectors share. Returns the window's loop that crosses lines, or -1.
int loop_across_lines(const Transfer& t, const Mover& mover) {
  const auto is_nearer = [&](const Component& component, const Loop& loop) {
    return std::abs(component.stride) < std::abs(loop.step.operand);
  };
  int longest = -1;
  for (int level = 0; level < t.window.depth(); ++level) {
    const Loop& loop = t.window[level];
    if (loop.size == 1) continue;
    if (std::abs(loop.step.operand) * mover.unit_bytes() < kCacheLine) return -1;
    if (std::ranges::none_of(t.components(), [&](const auto& c) { return is_nearer(c, loop); })) {
      return -1;
    }
    if (longest < 0 || loop.size > t.window[longest].size) longest = level;
  }
  // Updates of one element keep their order only if the loop's iterations never meet.
  return longest >= 0 && t.window[longest].is_disjoint ? longest : -1;
}

/// Takes all index vectors through a few iterations of that loop at a time, whose lines stay
/// cached.
void walk_in_bands(const Transfer& t, const Mover& mover, int level) {
  // No more than the ways of an L1 cache, since a pitch is often a power of two. Few index vectors
  // take more, so that a band is worth its setting up.
  constexpr int64_t kWays = 8;
  constexpr int64_t kLeastElements = 2048;
  const int64_t height = std::max(kWays, kLeastElements / t.batch.iterations());
  const Loop& loop = t.window[level];
  Transfer band = t;
  for (int64_t first = 0; first < loop.size; first += height) {
    band.origin = t.origin + loop.step * first;
    band.window[level].size = std::min(height, loop.size - first);
    walk_whole_windows(band, mover);
  }
}

}  // namespace

bool has_scalar_path(const Transfer& t, const Mover& mover) {
  if (!mover.adds_floats() || t.window.iterations() != 1 || t.component_count != 1) return false;
  const Component& c = t.components()[0];
  Nest rows = t.batch.merged();
  const Position step = rows.take(rows.depth() - 1).step;
  return (t.index_type == DType::i32 || t.index_type == DType::i64) && c.stride == 1 &&
         c.owned == Range{0, c.last_start + 1} && step.operand == 0 && step.sequence == 1 &&
         step.index == 1;
}

bool locate(const Transfer& t, Position& at, Starts& starts) {
  for (int entry = 0; entry < t.component_count; ++entry) {
    const Component& c = t.components()[entry];
    with_integer_type(t.index_type, [&]<class Index>(Index) {
      const Index value = static_cast<const Index*>(t.index)[at.index + c.index_offset];
      starts[entry] = start_of(value, t.clips, c.last_start);
    });
    if (starts[entry] < c.kept.begin || starts[entry] >= c.kept.end) return false;
    at.operand += starts[entry] * c.stride;
  }
  return true;
}

void walk(const Transfer& transfer, const Mover& mover) {
  if (transfer.slots != nullptr ||
      std::ranges::any_of(transfer.components(), &Component::may_cut)) {
    walk_each_window(transfer, mover);
  } else if (const int level = loop_across_lines(transfer, mover); level >= 0) {
    walk_in_bands(transfer, mover, level);
  } else {
    walk_whole_windows(transfer, mover);
  }
}

}  // namespace halmoe::internal::xla
