#include "runtime/src/cpu/layer/packed_layer.h"

namespace halmoe::internal::cpu {

PackedLayer::PackedLayer(const Call& call, const WeightsInPlace& source)
    : operands_(LayerOperands::of(source)) {
  const LayerOperands given = operands_;
  const LayerSpec& spec = given.spec;
  const LayerChoices choices =
      given.choices(call.executor().features(), kTypeToPackFor, kMaxExtent);
  const auto share_or_pack = [&](const WeightSet& weights, int64_t columns, const Choice& choice,
                                 const auto& matrix_of) -> StoredWeights {
    if (weights.packed()) return hold(weights.packed());
    return hold(std::make_shared<const PackedMatrices>(
        call, Dims{spec.experts, columns, weights.shape()[2]}, spec.precision,
        *choice.path->packing, matrix_of));
  };
  const auto input = [&](int part) {
    return share_or_pack(source.input(part), given.input_columns(), choices.input[part],
                         [&](int64_t e) { return given.input_projection(e, part).weights; });
  };

  operands_.down = share_or_pack(source.down(), spec.model_width, choices.output,
                                 [&](int64_t e) { return given.down.at(e); });
  operands_.gate_up = input(0);
  // Halves that are packed here are kept apart, so that each starts at a granule.
  if (given.up || (given.input_parts() == 2 && !given.gate_up.is_packed())) operands_.up = input(1);
  copy_bias(call, operands_.gate_up_bias);
  copy_bias(call, operands_.down_bias);
}

const PackedMatrices& PackedLayer::hold(const std::shared_ptr<const PackedState>& matrices) {
  if (std::ranges::find(matrices_, matrices) == matrices_.end()) matrices_.push_back(matrices);
  return PackedMatrices::of(*matrices);
}

void PackedLayer::copy_bias(const Call& call, std::optional<Matrix>& bias) {
  if (!bias) return;
  const int64_t bytes = saturating_product(bias->rows, bias->columns * size_of(DType::f32));
  const Memory& memory = biases_.emplace_back(call.allocate(bytes));
  const Matrix floats = Matrix::dense(memory.data(), DType::f32, bias->rows, bias->columns);
  copy(call.executor(), *bias, floats);
  bias = floats;
}

int64_t PackedLayer::bytes() const {
  int64_t total = 0;
  for (const auto& matrices : matrices_) total += PackedMatrices::of(*matrices).bytes();
  for (const Memory& bias : biases_) total += bias.bytes();
  return total;
}

}  // namespace halmoe::internal::cpu
