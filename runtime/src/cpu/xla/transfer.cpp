#include "runtime/src/cpu/xla/transfer.h"

namespace halmoe::internal::xla {
namespace {

Component component_of(const Windows& w, int entry, const Strided& operand) {
  const int axis = w.start_map[entry];
  const int64_t window = w.sizes[axis];
  const int64_t size = w.operand_shape[axis];
  const int64_t overhang = w.out_of_bounds == OutOfBounds::drop_elements ? window - 1 : 0;
  return {.axis = axis,
          .index_offset = entry == 0 ? 0 : entry * w.index.strides()[w.vector_axis],
          .stride = operand.strides[axis],
          .window = window,
          .last_start = size - window,
          .owned = {0, size},
          .kept = {-overhang, size - window + 1 + overhang},
          .may_cut = overhang > 0};
}

}  // namespace

Transfer transfer_of(const Windows& w, Direction direction, const Strided& operand,
                     const Strided& sequence) {
  const bool is_gather = direction == Direction::to_sequence;
  Transfer t{.origin = {.operand = operand.origin, .sequence = sequence.origin},
             .index = w.index.data(),
             .index_type = w.index.dtype(),
             .clips = w.out_of_bounds == OutOfBounds::clip,
             .component_count = w.start_map.size()};
  for (int entry = 0; entry < t.component_count; ++entry) {
    t.components()[entry] = component_of(w, entry, operand);
  }
  for (int axis = 0; axis < w.batch_shape.size(); ++axis) {
    const int64_t size = w.batch_shape[axis];
    const int partner = w.batch_in_operand[axis];
    const bool reads_index = size > 1 && t.component_count > 0;
    t.batch.push_back(
        {.size = size,
         .step = {.operand = partner == kNoAxis ? 0 : operand.strides[partner],
                  .sequence = sequence.strides[w.batch_in_sequence[axis]],
                  .index =
                      reads_index ? w.index.strides()[axis + (axis < w.vector_axis ? 0 : 1)] : 0},
         .is_disjoint = is_gather || partner != kNoAxis});
  }
  for (int axis = 0; axis < w.sizes.size(); ++axis) {
    const int position = w.window_in_sequence[axis];
    t.window.push_back({.size = w.sizes[axis],
                        .step = {.operand = operand.strides[axis],
                                 .sequence = position == kNoAxis ? 0 : sequence.strides[position]},
                        .is_disjoint = is_gather || !contains(w.start_map, axis)});
  }
  return t;
}

}  // namespace halmoe::internal::xla
