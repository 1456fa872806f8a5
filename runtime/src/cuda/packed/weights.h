// What a PackedWeights and an Experts hold on a device.
#pragma once

#include <set>

#include "runtime/src/cuda/packed.h"
#include "runtime/src/cuda/packed/depth_split.h"
#include "runtime/src/cuda/packed/matrices.h"

namespace halmoe::internal::cuda {

/// Every `step`th row, from `first` on.
struct RowChoice {
  int64_t first = 0, step = 1;
};

struct PackedOnDevice : PackedState {
  PackedOnDevice(const PackedState& form, RecordMatrices matrices)
      : PackedState(form), matrices(std::move(matrices)) {}

  static const PackedOnDevice& of(const PackedState& state) {
    return static_cast<const PackedOnDevice&>(state);
  }

  RecordMatrices matrices;
  std::optional<DepthSplit> split;
  bool is_paired = false;  ///< Whether its rows are a gate's and an up's in turn.
  RowChoice rows;          ///< Only `unpack` takes weights that have just some of their rows.
};

/// Those of packed weights, or else a copy that is packed for this call.
RecordMatrices records_of(Queue& queue, const WeightSet& weights);

/// That of packed weights, if it is the faster way for these rows.
const DepthSplit* split_for(const WeightSet& weights, int64_t rows);

class PackedLayer {
 public:
  /// With `may_pair`, a gate and an up that are alike become one matrix, whose product can
  /// activate.
  PackedLayer(Queue& queue, const WeightsInPlace& source, bool may_pair,
              std::optional<int64_t> cache_slots = {});

  /// The input matrices, and then the down.
  [[nodiscard]] std::span<const RecordMatrices> all() const { return matrices_; }
  [[nodiscard]] std::span<const RecordMatrices> inputs() const {
    return all().first(all().size() - 1);
  }
  [[nodiscard]] const RecordMatrices& down() const { return matrices_.back(); }
  /// Of the columns as they are packed.
  [[nodiscard]] Gating gating() const {
    return matrices_.front().is_interleaved ? Gating::interleaved : spec.gating;
  }
  [[nodiscard]] std::set<const Store*> stores() const;
  [[nodiscard]] int64_t device_bytes() const;

  LayerSpec spec;
  std::optional<Matrix> input_bias, down_bias;  ///< In the order of the packed columns.

 private:
  void copy_biases(Queue& queue, const WeightsInPlace& source);

  std::vector<RecordMatrices> matrices_;
  Memory biases_;
};

}  // namespace halmoe::internal::cuda
