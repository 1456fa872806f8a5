#include "runtime/src/cpu/layer/packed_layer.h"

namespace halmoe::internal::cpu {

PackedOperands::PackedOperands(const Call& call, const Packing& packing, int64_t experts,
                               const std::function<Operand(int64_t)>& operand_of)
    : features_(call.executor().features()), packing_(&packing) {
  if (experts == 0) return;
  const Operand first = operand_of(0);
  source_ = first.weights;
  call.check().require(source_.depth() <= Panels::kMaxDepth, "a weight matrix is ", source_.depth(),
                       " wide, but at most ", Panels::kMaxDepth, " can be packed");
  expert_bytes_ = packing.bytes(source_);
  weights_ = call.allocate(saturating_product(experts, expert_bytes_));
  if (first.bias) biases_ = call.allocate(saturating_product(experts, source_.columns() * 4));
  type_ = at(0).weights.type();

  const Executor serial = call.executor().serial();
  call.executor().parallel(experts, [&](int64_t expert, int) {
    const Operand source = operand_of(expert);
    const Operand target = at(expert);
    packing.fill(serial, source.weights, target.weights);
    if (source.bias && target.bias) copy(serial, *source.bias, *target.bias);
  });
}

Operand PackedOperands::at(int64_t expert) const {
  Operand operand{packing_->view(features_, source_, weights_.data() + expert * expert_bytes_)};
  if (biases_.data() != nullptr) {
    operand.bias = Matrix::dense(biases_.data(), DType::f32, 0, source_.columns()).row(expert);
  }
  return operand;
}

PackedLayer::PackedLayer(const Call& call, const LayerOperands& source)
    : spec_(source.spec()), features_(call.executor().features()) {
  // The type of x is not known yet. Whatever is packed for bfloat16 serves float32 too.
  const LayerPaths paths = choose_paths(features_, source, spec_.rounding(DType::bf16));
  output_ = PackedOperands(call, *paths.output->packing, spec_.experts,
                           [&](int64_t e) { return source.output_projection(e); });
  for (int part = 0; part < spec_.input_parts(); ++part) {
    inputs_[part] = PackedOperands(call, *paths.input[part]->packing, spec_.experts,
                                   [&](int64_t e) { return source.input_projection(e, part); });
  }
}

}  // namespace halmoe::internal::cpu
