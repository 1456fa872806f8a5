// Stands in for the library's task_sizes.cpp, so that experiments/tasks.py can change the sizes.

#include "runtime/src/cpu/matmul/path.h"

/// 0 keeps a path's own size. experiments/tasks.py has the same fields.
// NOLINTNEXTLINE(misc-use-internal-linkage): it is the type of an exported variable.
struct ChosenSizes {
  std::int64_t row_block, sum_bytes, strip_bytes, tasks_per_thread, large_task_rows, smallest_task,
      fetch_rows;
};

extern "C" {
ChosenSizes halmoe_chosen_sizes;
}

namespace halmoe::internal::cpu {

Blocking task_sizes(const MatmulPath& path) {
  Blocking sizes = path.blocking;
  const auto choose = [](std::int64_t& size, std::int64_t chosen) {
    if (chosen != 0) size = chosen;
  };
  choose(sizes.row_block, halmoe_chosen_sizes.row_block);
  choose(sizes.sum_bytes, halmoe_chosen_sizes.sum_bytes);
  choose(sizes.strip_bytes, halmoe_chosen_sizes.strip_bytes);
  choose(sizes.tasks_per_thread, halmoe_chosen_sizes.tasks_per_thread);
  choose(sizes.large_task_rows, halmoe_chosen_sizes.large_task_rows);
  choose(sizes.smallest_task, halmoe_chosen_sizes.smallest_task);
  choose(sizes.fetch_rows, halmoe_chosen_sizes.fetch_rows);
  return sizes;
}

}  // namespace halmoe::internal::cpu
