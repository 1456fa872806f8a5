// The canonical form of a scatter, a gather or a copy: loops over index vectors and over a window.
#pragma once

#include <span>

#include "runtime/src/core/arguments/windows.h"
#include "runtime/src/cpu/xla/mover.h"

namespace halmoe::internal::xla {

/// One entry of every index vector: the windows' start on one axis of the operand.
struct Component {
  int axis = 0;
  int64_t index_offset = 0;
  int64_t stride = 0;  ///< In the operand.
  int64_t window = 1;
  /// The start of the last window that fits.
  int64_t last_start = 0;
  /// The coordinates that may be touched: the whole axis, or one core's part of it.
  Range owned;
  /// The starts whose windows are not skipped.
  Range kept;
  /// Whether a kept window may reach outside `owned`.
  bool may_cut = false;
};

struct Transfer {
  Position origin;
  Nest batch;
  /// By operand axis.
  Nest window;

  const void* index = nullptr;
  DType index_type = DType::i64;
  bool clips = false;
  int component_count = 0;
  std::array<Component, kMaxRank> component_storage;

  /// If given, a run's position gains `slot_step * slots[its slot]`.
  const int64_t* slots = nullptr;
  Position slot_step;

  [[nodiscard]] std::span<Component> components() {
    return {component_storage.data(), static_cast<std::size_t>(component_count)};
  }
  [[nodiscard]] std::span<const Component> components() const {
    return {component_storage.data(), static_cast<std::size_t>(component_count)};
  }
};

/// The sequence must not be empty.
Transfer transfer_of(const Windows& windows, Direction direction, const Strided& operand,
                     const Strided& sequence);

}  // namespace halmoe::internal::xla
