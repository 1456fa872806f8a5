#include "runtime/src/cuda/packed/weights.h"

#include "runtime/src/cuda/activation.h"
#include "runtime/src/cuda/packed/packer.h"

namespace halmoe::internal::cuda {
namespace {

RecordMatrices pack_alone(Queue& queue, const WeightSet& source,
                          std::optional<int64_t> cache_slots) {
  return pack_together(queue, std::array{Columns{SourceRows::all_of(source)}}, cache_slots).front();
}

std::optional<Columns> gate_beside_up(const WeightsInPlace& layer) {
  const WeightSet& gate = layer.input(0);
  const WeightSet& up = layer.input(1);
  if (layer.spec().gating != Gating::concat || gate.packed() || up.packed() ||
      packing_for(gate) != packing_for(up)) {
    return {};
  }
  const int64_t width = layer.spec().expert_width;
  const int64_t first_up = layer.input_matrices() == 1 ? width : 0;
  return Columns{{&gate, {0, width}}, SourceRows{&up, {first_up, first_up + width}}};
}

}  // namespace

RecordMatrices records_of(Queue& queue, const WeightSet& weights) {
  return weights.packed() ? PackedOnDevice::of(*weights.packed()).matrices
                          : pack_alone(queue, weights, {});
}

const DepthSplit* split_for(const WeightSet& weights, int64_t rows) {
  if (!weights.packed()) return nullptr;
  const auto& split = PackedOnDevice::of(*weights.packed()).split;
  return split && split->suits(rows) ? &*split : nullptr;
}

PackedLayer::PackedLayer(Queue& queue, const WeightsInPlace& source, bool may_pair,
                         std::optional<int64_t> cache_slots)
    : spec(source.spec()) {
  const std::optional<Columns> paired = may_pair ? gate_beside_up(source) : std::nullopt;
  std::vector<Columns> parts{paired.value_or(Columns{SourceRows::all_of(source.input(0))})};
  if (!paired && source.input_matrices() == 2)
    parts.push_back({SourceRows::all_of(source.input(1))});
  parts.push_back({SourceRows::all_of(source.down())});

  std::vector<Columns> unpacked = parts;
  std::erase_if(unpacked,
                [](const Columns& part) { return part.rows.weights->packed() != nullptr; });
  std::vector<RecordMatrices> fresh;
  if (!unpacked.empty()) fresh = pack_together(queue, unpacked, cache_slots);
  auto next = fresh.begin();
  for (const Columns& part : parts) {
    const WeightSet& weights = *part.rows.weights;
    matrices_.push_back(weights.packed() ? records_of(queue, weights) : *next++);
  }
  copy_biases(queue, source);
}

void PackedLayer::copy_biases(Queue& queue, const WeightsInPlace& source) {
  const int64_t input_width = source.gate_up_bias() ? spec.projected_width() : 0;
  const int64_t width = input_width + (source.down_bias() ? spec.model_width : 0);
  biases_ = queue.allocate(spec.experts * width * size_of(DType::f32));
  const Matrix both = Matrix::dense(biases_.data(), DType::f32, spec.experts, width);
  const auto fetched = [&](const ConstTensor& bias) {
    return on_device(queue, Matrix::of(bias), source.down().device());
  };
  if (const auto& bias = source.down_bias()) {
    down_bias = both.column_block({input_width, width});
    convert(queue, tensor_of(fetched(*bias)), tensor_of(*down_bias));
  }
  if (const auto& bias = source.gate_up_bias()) {
    input_bias = both.column_block({0, input_width});
    copy_gate_and_up(queue, GateAndUp::of(fetched(*bias), spec.gating), *input_bias, gating());
  }
}

std::set<const Store*> PackedLayer::stores() const {
  std::set<const Store*> stores;
  for (const RecordMatrices& matrices : matrices_) stores.insert(matrices.store.get());
  return stores;
}

int64_t PackedLayer::device_bytes() const {
  int64_t bytes = biases_.bytes();
  for (const Store* store : stores()) bytes += store->device_bytes();
  return bytes;
}

std::shared_ptr<const PackedState> pack(Call& call, const WeightSet& source,
                                        const PackedState& form) {
  Queue queue(call);
  auto packed =
      std::make_shared<PackedOnDevice>(form, pack_alone(queue, source, form.placement.cache_slots));
  packed->split.emplace(queue, packed->matrices);
  finish_packing(queue);
  return packed;
}

std::shared_ptr<const PackedLayer> pack_layer(Call& call, const WeightsInPlace& source,
                                              const Placement& placement) {
  Queue queue(call);
  auto layer = std::make_shared<PackedLayer>(queue, source, true, placement.cache_slots);
  finish_packing(queue);
  return layer;
}

LentMatrices matrices_of(const PackedLayer& layer, const Placement& placement) {
  LentMatrices lent{.is_paired = layer.inputs().front().is_interleaved};
  for (RecordMatrices matrices : layer.all()) {
    // The borrower takes the columns as they lie.
    const bool is_paired = std::exchange(matrices.is_interleaved, false);
    const PackedState form{.shape = {matrices.experts, matrices.columns, matrices.depth},
                           .precision = layer.spec.precision,
                           .placement = placement};
    const auto state = std::make_shared<PackedOnDevice>(form, std::move(matrices));
    state->is_paired = is_paired;
    lent.states.push_back(state);
  }
  return lent;
}

std::shared_ptr<const PackedState> half_of(const Checker& check, const PackedState& paired,
                                           int parity) {
  check.require(paired.placement.is_cuda() && PackedOnDevice::of(paired).is_paired &&
                    (parity == 0 || parity == 1),
                "only a paired gate and up have a half 0 and a half 1");
  const auto half = std::make_shared<PackedOnDevice>(paired, PackedOnDevice::of(paired).matrices);
  half->shape[1] /= 2;
  half->rows = {parity, 2};
  return half;
}

int64_t bytes_of(const PackedState& weights) {
  return PackedOnDevice::of(weights).matrices.store->device_bytes();
}

int64_t bytes_of(const PackedLayer& layer) {
  return layer.device_bytes();
}

CacheCounts cache_counts(Call& call, const PackedState& weights) {
  Queue queue(call);
  return PackedOnDevice::of(weights).matrices.store->cache->counts(queue);
}

CacheCounts cache_counts(Call& call, const PackedLayer& layer) {
  Queue queue(call);
  CacheCounts total;
  for (const Store* store : layer.stores()) {
    const CacheCounts counts = store->cache ? store->cache->counts(queue) : CacheCounts{};
    total.hits += counts.hits;
    total.misses += counts.misses;
  }
  return total;
}

}  // namespace halmoe::internal::cuda
