#include "runtime/src/cpu/xla/mover.h"

#include "kernels/xla_add_scalars.h"
#include "kernels/xla_complex_product.h"
#include "kernels/xla_move.h"
#include "kernels/xla_move_rare.h"

namespace halmoe::internal::xla {
namespace {

/// Longer runs go in pieces, since a kernel's columns are 32-bit.
constexpr int64_t kLongestRun = int64_t{1} << 20;

/// The type under which a kernel takes these elements. Many share one kernel.
DType unit_of(DType dtype, ReduceMode mode, bool is_converted) {
  dtype = real_type(dtype);
  if (dtype == DType::boolean) return DType::u8;
  const bool is_ordered = mode == ReduceMode::min || mode == ReduceMode::max;
  const bool is_only_bits = mode == ReduceMode::replace ? !is_converted : is_integer(dtype);
  return is_ordered || !is_only_bits ? dtype : unsigned_type(size_of(dtype));
}

ReduceMode mode_on_bytes_of_bool(ReduceMode mode) {
  if (mode == ReduceMode::sum) return ReduceMode::max;
  return mode == ReduceMode::prod ? ReduceMode::min : mode;
}

}  // namespace

Strided Strided::of(const ConstTensor& tensor) {
  const int parts = reals_in(tensor.dtype());
  Strided view{.dtype = tensor.dtype()};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    // An axis of one element may have any stride at all.
    view.strides.push_back(tensor.shape()[axis] > 1 ? parts * tensor.strides()[axis] : 0);
    view.origin -= std::min<int64_t>(view.strides[axis], 0) * (tensor.shape()[axis] - 1);
  }
  view.lowest = static_cast<std::byte*>(const_cast<void*>(tensor.data())) -
                view.origin * (size_of(view.dtype) / parts);
  return view;
}

Mover::Mover(const Executor& executor, ReduceMode mode, Direction direction, const Strided& operand,
             const Strided& sequence)
    : executor_(executor.serial()),
      direction_(direction),
      is_complex_(is_complex(operand.dtype)),
      adds_floats_(mode == ReduceMode::sum && sequence.dtype == DType::f32) {
  const Strided& from = direction == Direction::to_operand ? sequence : operand;
  const Strided& to = direction == Direction::to_operand ? operand : sequence;
  if (to.dtype == DType::boolean) mode = mode_on_bytes_of_bool(mode);
  const bool is_converted = from.dtype != to.dtype;
  from_ = {.data = from.lowest, .unit = unit_of(from.dtype, mode, is_converted)};
  to_ = {.data = to.lowest, .unit = unit_of(to.dtype, mode, is_converted)};
  if (mode == ReduceMode::replace || (mode == ReduceMode::sum && to_.unit == DType::f32)) {
    kernel_ = kernels::xla_move(executor.features(), mode, from_.unit, to_.unit);
  } else if (!is_complex_ || mode != ReduceMode::prod) {
    kernel_ = kernels::xla_move_rare(executor.features(), mode, from_.unit, to_.unit);
  }
}

Buffer<3> Mover::End::buffer(int64_t first, int64_t length, int64_t step) const {
  constexpr int64_t kLow = int64_t{1} << layouts::kRunOffsetLowBits;
  return {data + first * size_of(unit), unit, {{length, step}, {kLow, 1}, {kLow, kLow}}};
}

void Mover::move(const int64_t* from_offsets, const int64_t* to_offsets, int count, Range columns,
                 const Position& step) const {
  Buffer sources(from_offsets, DType::i64, {{count}});
  Buffer targets(to_offsets, DType::i64, {{count}});
  const auto from = [&](int part) {
    return from_.buffer(columns.begin * read(step) + part, columns.size(), read(step));
  };
  const auto to = [&](int part) {
    return to_.buffer(columns.begin * written(step) + part, columns.size(), written(step));
  };
  if (kernel_ == nullptr) {
    launch(executor_, kernels::xla_complex_product(executor_.features(), to_.unit), from(0),
           from(1), sources, targets, to(0), to(1));
  } else if (is_complex_ && (columns.size() == 1 || (step.operand == 2 && step.sequence == 2))) {
    launch(executor_, kernel_, from_.buffer(columns.begin * read(step), 2 * columns.size(), 1),
           sources, targets, to_.buffer(columns.begin * written(step), 2 * columns.size(), 1));
  } else {
    for (int part = 0; part < (is_complex_ ? 2 : 1); ++part) {
      launch(executor_, kernel_, from(part), sources, targets, to(part));
    }
  }
}

void Mover::add_scalars(const Position& first, int64_t count, int64_t size, const void* index,
                        DType index_type, bool clips) const {
  const auto dense = [](const void* data, DType dtype, int64_t offset, int64_t length) {
    return Buffer(static_cast<const std::byte*>(data) + offset * size_of(dtype), dtype, {{length}});
  };
  launch(executor_, kernels::xla_add_scalars(executor_.features(), index_type),
         dense(from_.data, DType::f32, first.sequence, count),
         dense(index, index_type, first.index, count), static_cast<int>(size), clips,
         dense(to_.data, DType::f32, first.operand, size));
}

void Mover::flush(RunList& list, const Loop& run) const {
  const int count = std::exchange(list.count, 0);
  if (count == 0) return;
  const int64_t* from = list.sequence.data();
  const int64_t* to = list.operand.data();
  if (direction_ == Direction::to_sequence) std::swap(from, to);
  const Range columns{0, run.size};
  if (run.size <= kLongestRun) return move(from, to, count, columns, run.step);
  for (int i = 0; i < count; ++i) {
    for (int64_t first = 0; first < run.size; first += kLongestRun) {
      move(from + i, to + i, 1, columns.from(first, kLongestRun), run.step);
    }
  }
}

}  // namespace halmoe::internal::xla
