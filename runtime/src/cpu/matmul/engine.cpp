#include "runtime/src/cpu/matmul/engine.h"

#include <algorithm>

#include "layouts/matmul_tasks.h"
#include "runtime/src/cpu/matmul/task.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

/// How one group divides into tasks.
struct GroupSplit {
  int64_t block_rows;
  int64_t slice_columns;
  int64_t blocks;
  int64_t slices;
};

/// Cuts groups into tasks of about equal cost. Row blocks do not depend on the threads, since a
/// block's height chooses its kernel.
class Splitter {
 public:
  Splitter(const MatmulShape& shape, std::span<const int32_t> ends, int threads,
           int64_t tasks_per_thread)
      : shape_(shape), blocking_(*shape.paths[0]->blocking), ends_(ends) {
    int64_t rows = 0;
    for (int64_t group = 0; group < std::ssize(ends); ++group)
      rows += cost_of(rows_of(group).size());
    const int64_t total = saturating_product(rows, shape.columns);
    const int64_t smallest =
        blocking_.smallest_task / std::max<int64_t>(shape.depth * shape.parts, 1);
    is_tiny_ = threads == 1 || total < 2 * smallest;
    task_cost_ = is_tiny_ ? total : std::max(total / (threads * tasks_per_thread), smallest);
  }

  [[nodiscard]] bool is_tiny() const { return is_tiny_; }

  [[nodiscard]] Range rows_of(int64_t group) const {
    return {group == 0 ? 0 : ends_[group - 1], ends_[group]};
  }

  [[nodiscard]] GroupSplit split(int64_t rows) const {
    if (rows == 0) return {};
    const int64_t block_rows = even_piece(rows, blocking_.row_block, blocking_.row_granule);
    const int64_t by_cost = task_cost_ / cost_of(block_rows);
    const int64_t by_memory =
        blocking_.sum_bytes / ((block_rows * shape_.parts + 1) * size_of(shape_.sum_type));
    const int64_t granules = std::max<int64_t>(std::min(by_cost, by_memory) / kColumnGranule, 1);
    const int64_t slice = even_piece(shape_.columns, granules * kColumnGranule, kColumnGranule);
    return {block_rows, slice, divide_up(rows, block_rows), divide_up(shape_.columns, slice)};
  }

 private:
  /// For each column.
  [[nodiscard]] int64_t cost_of(int64_t rows) const {
    return rows == 0 ? 0 : rows + blocking_.fetch_rows;
  }

  const MatmulShape& shape_;
  const Blocking& blocking_;
  std::span<const int32_t> ends_;
  int64_t task_cost_;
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
  task_ends_ = call.scratch<int64_t>(groups);
}

void MatmulEngine::run(const GroupedMatmul& matmul, const MatmulShape& shape,
                       std::span<const int32_t> ends) const {
  if (shape.columns == 0 || ends.empty()) return;
  const Operand sample = matmul.operand(0, 0);
  const Matrix* in_place = sample.weights.matrix();
  const bool is_by_columns = in_place != nullptr && in_place->column_stride == 1;
  const Splitter splitter(
      shape, ends, executor_.threads(),
      is_by_columns ? kWideTasksPerThread : shape.paths[0]->blocking->tasks_per_thread);
  const std::span<int64_t> task_ends = task_ends_.first(ends.size());
  int64_t tasks = 0;
  for (int64_t group = 0; group < std::ssize(ends); ++group) {
    const GroupSplit split = splitter.split(splitter.rows_of(group).size());
    task_ends[group] = tasks += split.blocks * split.slices;
  }

  const Executor serial = executor_.serial();
  (splitter.is_tiny() ? serial : executor_).parallel(tasks, [&](int64_t number, int worker) {
    const int64_t group = std::ranges::upper_bound(task_ends, number) - task_ends.begin();
    const int64_t within = number - (group == 0 ? 0 : task_ends[group - 1]);
    const Range rows = splitter.rows_of(group);
    const GroupSplit split = splitter.split(rows.size());
    const int64_t first_row = rows.begin + within / split.slices * split.block_rows;
    const int64_t first_column = within % split.slices * split.slice_columns;
    const Task task{.group = group,
                    .rows = rows.from(first_row, split.block_rows),
                    .columns = Range{0, shape.columns}.from(first_column, split.slice_columns)};
    run_task(serial, matmul, shape, task, per_worker_,
             &worker_memory_[worker * per_worker_.total()]);
  });
}

}  // namespace halmoe::internal::cpu
