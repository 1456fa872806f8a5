// Hands lists of runs to the kernel that suits their types.
#pragma once

#include <cstddef>

#include "halmoe/xla.h"
#include "layouts/xla_runs.h"
#include "runtime/src/core/dtypes.h"
#include "runtime/src/core/launch.h"
#include "runtime/src/cpu/xla/nest.h"

namespace halmoe::internal::xla {

/// A tensor as the kernels address it: by offsets from its lowest address, which count real
/// numbers where it is complex.
struct Strided {
  std::byte* lowest = nullptr;
  DType dtype = DType::f32;
  /// The offset of the element at coordinate 0.
  int64_t origin = 0;
  Dims strides;

  /// The tensor must not be empty.
  static Strided of(const ConstTensor& tensor);
};

/// Where runs of one length start. It stays in the L1 cache between its writer and the kernel.
struct RunList {
  static constexpr int kCapacity = 512;

  int count = 0;
  std::array<int64_t, kCapacity> operand;
  std::array<int64_t, kCapacity> sequence;
};

enum class Direction : std::uint8_t { to_operand, to_sequence };

class Mover {
 public:
  /// The two have one dtype, or one is float32 and the other half precision.
  Mover(const Executor& executor, ReduceMode mode, Direction direction, const Strided& operand,
        const Strided& sequence);

  /// Moves the runs in order, on this thread, and empties the list. Steps must fit a kernel.
  void flush(RunList& list, const Loop& run) const;

  /// Whether `add_scalars` does what `flush` would.
  [[nodiscard]] bool adds_floats() const { return adds_floats_; }
  /// From `first` on, adds `count` dense scalars into `size` dense ones, by as many dense indices
  /// of int32 or int64. `count` is a multiple of the kernel's granule.
  void add_scalars(const Position& first, int64_t count, int64_t size, const void* index,
                   DType index_type, bool clips) const;

  [[nodiscard]] int64_t written(const Position& at) const {
    return direction_ == Direction::to_operand ? at.operand : at.sequence;
  }
  [[nodiscard]] int64_t read(const Position& at) const {
    return direction_ == Direction::to_operand ? at.sequence : at.operand;
  }
  /// Of one step in a written offset.
  [[nodiscard]] int unit_bytes() const { return size_of(to_.unit); }

 private:
  struct End {
    std::byte* data;
    DType unit;

    [[nodiscard]] Buffer<3> buffer(int64_t first, int64_t length, int64_t step) const;
  };
  using Kernel = int (*)(const void*, halide_buffer_t*, halide_buffer_t*, halide_buffer_t*,
                         halide_buffer_t*);

  /// Columns `columns` of `count` runs.
  void move(const int64_t* from_offsets, const int64_t* to_offsets, int count, Range columns,
            const Position& step) const;

  Executor executor_;
  Direction direction_;
  bool is_complex_;
  bool adds_floats_;
  End from_;
  End to_;
  /// Null for the complex product.
  Kernel kernel_ = nullptr;
};

}  // namespace halmoe::internal::xla
