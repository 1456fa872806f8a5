// One task of the grouped matmul: a block of one group's rows, times a slice of its columns.
#pragma once

#include "runtime/src/cpu/matmul/engine/engine.h"

namespace halmoe::internal::cpu {

struct Task {
  int64_t group;
  Range rows;
  Range columns;
};

TaskMemory memory_for_tasks(const MatmulShape& shape);

/// `memory` holds `sizes.total()` bytes.
void run_task(const Executor& serial, const GroupedMatmul& matmul, const MatmulShape& shape,
              const Task& task, const TaskMemory& sizes, std::byte* memory);

}  // namespace halmoe::internal::cpu
