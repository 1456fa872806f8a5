#include "runtime/src/cpu/matmul/engine/engine.h"

#include <algorithm>

#include "runtime/src/cpu/matmul/engine/task.h"

namespace halmoe::internal::cpu {
namespace {

/// Cuts groups into tasks. The last are small enough to keep every core busy to the end, and a
/// large one is half of a core's share of what follows. Row blocks do not depend on the
/// threads, since a block's height chooses its kernel.
class Splitter {
 public:
  Splitter(const MatmulShape& shape, std::span<const int32_t> ends, int threads,
           bool needs_wide_slices)
      : shape_(shape),
        blocking_(task_sizes(*shape.choices[0].path)),
        ends_(ends),
        threads_(threads) {
    for (int64_t group = 0; group < std::ssize(ends); ++group)
      rows_left_ += cost_of(rows_of(group).size());
    const int64_t total = saturating_product(rows_left_, shape.columns);
    const int64_t smallest =
        blocking_.smallest_task / std::max<int64_t>(shape.depth * shape.parts, 1);
    is_tiny_ = threads == 1 || total < 2 * smallest;
    const int64_t tasks_per_thread =
        needs_wide_slices ? kWideTasksPerThread : blocking_.tasks_per_thread;
    last_task_cost_ = is_tiny_ ? total : std::max(total / (threads * tasks_per_thread), smallest);
  }

  [[nodiscard]] bool is_tiny() const { return is_tiny_; }

  [[nodiscard]] Range rows_of(int64_t group) const {
    return {group == 0 ? 0 : ends_[group - 1], ends_[group]};
  }

  [[nodiscard]] int64_t block_rows(int64_t group) const {
    return even_piece(rows_of(group).size(), blocking_.row_block, blocking_.row_granule);
  }

  /// Call it for each group in turn.
  GroupTasks split(int64_t group, int64_t first_task) {
    const int64_t rows = rows_of(group).size();
    if (rows == 0) return {first_task};
    rows_left_ -= cost_of(rows);
    const bool is_large = rows >= blocking_.large_task_rows;
    const int64_t share_of_rest =
        !is_large ? 0 : saturating_product(rows_left_, shape_.columns) / (2 * threads_);
    const int64_t height = block_rows(group);
    const int64_t by_cost =
        std::max(last_task_cost_, share_of_rest) / cost_of(std::min(height, rows));
    const int64_t by_memory =
        blocking_.sum_bytes / ((height * shape_.parts + 1) * size_of(shape_.sum_type));
    const int64_t granules = std::max<int64_t>(std::min(by_cost, by_memory) / kColumnGranule, 1);
    const int64_t slice = even_piece(shape_.columns, granules * kColumnGranule, kColumnGranule);
    return {first_task + divide_up(rows, height) * divide_up(shape_.columns, slice), slice};
  }

 private:
  /// For each column.
  [[nodiscard]] int64_t cost_of(int64_t rows) const {
    return rows == 0 ? 0 : rows + blocking_.fetch_rows;
  }

  const MatmulShape& shape_;
  Blocking blocking_;
  std::span<const int32_t> ends_;
  int threads_;
  int64_t rows_left_ = 0;  ///< The cost of a column of the groups that are not yet split.
  int64_t last_task_cost_;
  bool is_tiny_;
};

}  // namespace

MatmulEngine::MatmulEngine(Call& call, std::initializer_list<MatmulShape> shapes)
    : executor_(call.executor()) {
  int64_t groups = 0;
  for (const MatmulShape& shape : shapes) {
    const TaskMemory needed = memory_for_tasks(shape);
    per_worker_.staged_rows = std::max(per_worker_.staged_rows, needed.staged_rows);
    per_worker_.row_notes = std::max(per_worker_.row_notes, needed.row_notes);
    per_worker_.sums = std::max(per_worker_.sums, needed.sums);
    per_worker_.panels = std::max(per_worker_.panels, needed.panels);
    groups = std::max(groups, shape.groups);
  }
  worker_memory_ = call.scratch(per_worker_.total() * executor_.threads());
  group_tasks_ = call.scratch<GroupTasks>(groups);
}

void MatmulEngine::run(const GroupedMatmul& matmul, const MatmulShape& shape,
                       std::span<const int32_t> ends) const {
  if (shape.columns == 0 || ends.empty()) return;
  const Operand sample = matmul.operand(0, 0);
  const Matrix* in_place = sample.weights.matrix();
  const bool is_by_columns =
      sample.is_transposed || (in_place != nullptr && in_place->column_stride == 1);
  Splitter splitter(shape, ends, executor_.threads(), is_by_columns);
  const std::span<GroupTasks> groups = group_tasks_.first(ends.size());
  int64_t tasks = 0;
  for (int64_t group = 0; group < std::ssize(ends); ++group) {
    groups[group] = splitter.split(group, tasks);
    tasks = groups[group].end;
  }

  const Executor serial = executor_.serial();
  (splitter.is_tiny() ? serial : executor_).parallel(tasks, [&](int64_t number, int worker) {
    const int64_t group =
        std::ranges::upper_bound(groups, number, {}, &GroupTasks::end) - groups.begin();
    const int64_t within = number - (group == 0 ? 0 : groups[group - 1].end);
    const Range rows = splitter.rows_of(group);
    const int64_t height = splitter.block_rows(group);
    const int64_t width = groups[group].slice_columns;
    const int64_t slices = divide_up(shape.columns, width);
    const Task task{.group = group,
                    .rows = rows.from(rows.begin + within / slices * height, height),
                    .columns = Range{0, shape.columns}.from(within % slices * width, width)};
    run_task(serial, matmul, shape, task, per_worker_,
             &worker_memory_[worker * per_worker_.total()]);
  });
}

}  // namespace halmoe::internal::cpu
