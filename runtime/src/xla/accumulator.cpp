#include "runtime/src/xla/accumulator.h"

#include "runtime/src/xla/walk.h"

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
  for (const Placement placement : {Placement::fixed, Placement::sliding, Placement::apart}) {
    for (int axis = packed_shape_.size() - 1; axis >= 0; --axis) {
      if (placement_of(windows, axis) != placement) continue;
      if (placement == Placement::fixed) packed_shape_[axis] = windows.sizes[axis];
      packed_.strides[axis] = elements;
      stretch_length_ += (windows.sizes[axis] - 1) * elements;
      elements *= packed_shape_[axis];
    }
  }
  const int64_t vectors = element_count(windows.batch_shape);
  if (elements > saturating_product(vectors, stretch_length_ + kElementsPerSlot)) {
    elements = vectors * stretch_length_;
    slots_ = call.scratch<int64_t>(vectors);
    stretches_ = call.scratch<Stretch>(vectors);
  }
  packed_.lowest = reinterpret_cast<std::byte*>(call.scratch<float>(elements).data());
}

void Accumulator::assign_slots(const Transfer& into_packed) const {
  std::size_t kept = 0;
  Starts starts;
  into_packed.batch.for_each(into_packed.origin, [&](Position at) {
    if (locate(into_packed, at, starts)) stretches_[kept++] = {at.operand, at.vector};
  });
  const std::span sorted = stretches_.first(kept);
  std::ranges::sort(sorted, {}, &Stretch::start);
  int64_t slot = 0;
  for (std::size_t i = 0; i < kept; ++i) {
    if (i > 0) slot += std::min(sorted[i].start - sorted[i - 1].start, stretch_length_);
    slots_[sorted[i].vector] = slot;
  }
}

void Accumulator::reduce(const Executor& executor, ReduceMode mode, const Strided& updates,
                         const Strided& out) const {
  const Isa isa = executor.isa();
  Transfer combining = transfer_of(windows_, Direction::to_operand, packed_, updates);
  const Mover combine(isa, mode, Direction::to_operand, packed_, updates);
  if (slots_.empty()) {
    copy_box(executor, packed_shape_, out, packed_);
    run(executor, combining, combine);
    return copy_box(executor, packed_shape_, packed_, out);
  }

  assign_slots(combining);
  // Between `out` and the slots, in either direction. Overlapping windows repeat the same copy.
  Transfer converting = transfer_of(windows_, Direction::to_operand, out, updates);
  converting.origin.sequence = 0;
  converting.slot_step = {.sequence = 1};
  for (Loop& loop : converting.batch) loop.step.sequence = 0;
  for (int axis = 0; axis < packed_shape_.size(); ++axis) {
    converting.window[axis].step.sequence = packed_.strides[axis];
  }
  // A slot already includes its window's start.
  combining.slot_step = {.operand = 1};
  for (Loop& loop : combining.batch) loop.step.operand = 0;
  for (Component& component : combining.components()) component.stride = 0;
  converting.slots = combining.slots = slots_.data();

  run(executor, converting, Mover(isa, ReduceMode::replace, Direction::to_sequence, out, packed_));
  run(executor, combining, combine);
  run(executor, converting, Mover(isa, ReduceMode::replace, Direction::to_operand, out, packed_));
}

}  // namespace halmoe::internal::xla
