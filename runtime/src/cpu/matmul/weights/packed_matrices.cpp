#include "runtime/src/cpu/matmul/weights/packed_matrices.h"

namespace halmoe::internal::cpu {

PackedMatrices::PackedMatrices(const Call& call, const Dims& shape,
                               std::optional<Precision> precision, const Packing& packing,
                               const std::function<WeightView(int64_t)>& matrix_of)
    : PackedState{shape, precision, call.isa(), call.executor().features()}, packing_(packing) {
  const int64_t experts = shape.size() == 3 ? shape[0] : 1;
  if (experts == 0) return;
  source_ = matrix_of(0);
  const Range depth{0, source_.depth()};
  const Range all_columns{0, source_.columns()};
  call.check().require(depth.end <= Panels::kMaxDepth, "a weight matrix is ", depth.end,
                       " wide, but at most ", Panels::kMaxDepth, " can be packed");
  expert_bytes_ = packing.bytes(source_);
  memory_ = call.allocate(saturating_product(experts, expert_bytes_));
  type_ = at(0).type();
  if (expert_bytes_ == 0) return;

  // A task is a band of columns, so that even one matrix keeps every core busy.
  constexpr int64_t kBandBytes = 8 * int64_t{layouts::kTileBudget};
  const int64_t band = round_up(divide_up(all_columns.end, divide_up(expert_bytes_, kBandBytes)),
                                layouts::kColumnGranule);
  const int64_t bands = divide_up(all_columns.end, band);
  const Executor serial = call.executor().serial();
  call.executor().parallel(experts * bands, [&](int64_t task, int) {
    const int64_t expert = task / bands;
    const Range columns = all_columns.from(task % bands * band, band);
    packing.fill(serial, matrix_of(expert).block(depth, columns), at(expert).block(depth, columns));
  });
}

}  // namespace halmoe::internal::cpu
