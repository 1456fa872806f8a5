#include "runtime/src/cpu/xla/accumulator.h"

#include "runtime/src/cpu/xla/split.h"
#include "runtime/src/cpu/xla/walk.h"

namespace halmoe::internal::xla {
namespace {

/// Finding a window's slot takes longer than converting this many elements that it need not.
constexpr int64_t kElementsPerSlot = 32;

/// Innermost, the axes on which every window lies alike; outermost, those on which two windows
/// either coincide or lie apart.
enum class Placement : std::uint8_t { fixed, sliding, apart };

Placement placement_of(const Windows& w, int axis) {
  if (!contains(w.start_map, axis) && !contains(w.batch_in_operand, axis)) return Placement::fixed;
  return w.sizes[axis] > 1 ? Placement::sliding : Placement::apart;
}

}  // namespace

Accumulator::Accumulator(Call& call, const Windows& windows)
    : windows_(windows), packed_shape_(windows.operand_shape) {
  packed_.strides = packed_shape_;
  int64_t elements = 1;
  int64_t stretches = element_count(windows.batch_shape);
  bool has_slid = false;
  for (const Placement placement : {Placement::fixed, Placement::sliding, Placement::apart}) {
    for (int axis = packed_shape_.size() - 1; axis >= 0; --axis) {
      if (placement_of(windows, axis) != placement) continue;
      if (placement == Placement::fixed) packed_shape_[axis] = windows.sizes[axis];
      packed_.strides[axis] = elements;
      if (placement == Placement::sliding && std::exchange(has_slid, true)) {
        row_axes_.push_back(axis);
        stretches *= windows.sizes[axis];
      } else {
        stretch_length_ += (windows.sizes[axis] - 1) * elements;
      }
      elements *= packed_shape_[axis];
    }
  }
  if (elements > saturating_product(stretches, stretch_length_ + kElementsPerSlot)) {
    elements = stretches * stretch_length_;
    slots_ = call.scratch<int64_t>(stretches);
    stretches_ = call.scratch<Stretch>(stretches);
  }
  packed_.lowest = reinterpret_cast<std::byte*>(call.scratch<float>(elements).data());
}

void Accumulator::number_slots(Transfer& transfer) const {
  int64_t count = 1;
  const auto number = [&](Loop& loop) { loop.step.slot = std::exchange(count, count * loop.size); };
  for (const int64_t axis : row_axes_) number(transfer.window[axis]);
  for (int level = transfer.batch.depth() - 1; level >= 0; --level) number(transfer.batch[level]);
}

void Accumulator::assign_slots(const Transfer& into_packed) const {
  Nest rows;
  for (const int64_t axis : row_axes_) rows.push_back(into_packed.window[axis]);
  std::size_t kept = 0;
  Starts starts;
  into_packed.batch.for_each(into_packed.origin, [&](Position at) {
    if (!locate(into_packed, at, starts)) return;
    rows.for_each(at, [&](const Position& row) { stretches_[kept++] = {row.operand, row.slot}; });
  });
  const std::span sorted = stretches_.first(kept);
  std::ranges::sort(sorted, {}, &Stretch::start);
  int64_t slot = 0;
  for (std::size_t i = 0; i < kept; ++i) {
    if (i > 0) slot += std::min(sorted[i].start - sorted[i - 1].start, stretch_length_);
    slots_[sorted[i].slot] = slot;
  }
}

void Accumulator::reduce(const Executor& executor, ReduceMode mode, const Strided& updates,
                         const Strided& out) const {
  Transfer combining = transfer_of(windows_, Direction::to_operand, packed_, updates);
  const Mover combine(executor, mode, Direction::to_operand, packed_, updates);
  if (slots_.empty()) {
    copy_box(executor, packed_shape_, out, packed_);
    run(executor, combining, combine);
    return copy_box(executor, packed_shape_, packed_, out);
  }

  number_slots(combining);
  assign_slots(combining);
  // Between `out` and the slots, in either direction. Overlapping windows repeat the same copy.
  Transfer converting = transfer_of(windows_, Direction::to_operand, out, updates);
  number_slots(converting);
  converting.origin.sequence = 0;
  converting.slot_step = {.sequence = 1};
  for (Loop& loop : converting.batch) loop.step.sequence = 0;
  for (int axis = 0; axis < packed_shape_.size(); ++axis) {
    converting.window[axis].step.sequence = packed_.strides[axis];
  }
  // A slot already includes its stretch's start.
  combining.slot_step = {.operand = 1};
  for (Loop& loop : combining.batch) loop.step.operand = 0;
  for (Component& component : combining.components()) component.stride = 0;
  for (const int64_t axis : row_axes_) {
    converting.window[axis].step.sequence = combining.window[axis].step.operand = 0;
  }
  converting.slots = combining.slots = slots_.data();

  run(executor, converting,
      Mover(executor, ReduceMode::replace, Direction::to_sequence, out, packed_));
  run(executor, combining, combine);
  run(executor, converting,
      Mover(executor, ReduceMode::replace, Direction::to_operand, out, packed_));
}

}  // namespace halmoe::internal::xla
