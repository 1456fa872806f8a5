#include <array>

#include "runtime/src/layer/forward.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck = Checker("Experts").tiled();

/// One operand of every expert: panels at their own bit width, and float32 biases.
class PackedOperands {
 public:
  PackedOperands() = default;

  /// `operand_of(expert)` gives weights in place.
  PackedOperands(const Call& call, int64_t experts, const auto& operand_of)
      : isa_(call.executor().isa()) {
    if (experts == 0) return;
    const Operand first = operand_of(0);
    if (const auto* blocks = std::get_if<Blocks>(&first.weights)) {
      format_ = blocks->format;
      depth_ = blocks->depth();
      columns_ = blocks->columns();
      expert_bytes_ = BlockPanels::bytes(blocks->format, depth_, columns_);
    } else {
      const auto& matrix = std::get<Matrix>(first.weights);
      dtype_ = matrix.dtype;
      depth_ = matrix.rows;
      columns_ = matrix.columns;
      expert_bytes_ = Panels::bytes(dtype_, depth_, columns_);
    }
    kCheck.require(depth_ <= Panels::kMaxDepth, "a weight matrix is ", depth_,
                   " wide, but at most ", Panels::kMaxDepth, " can be packed");
    weights_ = call.allocate(saturating_product(experts, expert_bytes_));
    if (first.bias) biases_ = call.allocate(saturating_product(experts, columns_ * 4));

    const Executor serial = call.executor().serial();
    call.executor().parallel(experts, [&](int64_t expert, int) {
      const Operand source = operand_of(expert);
      const Operand target = at(expert);
      if (format_) {
        std::get<BlockPanels>(target.weights).pack(serial, std::get<Blocks>(source.weights));
      } else {
        std::get<Panels>(target.weights).pack(serial, std::get<Matrix>(source.weights));
      }
      if (source.bias && target.bias) copy(serial, *source.bias, *target.bias);
    });
  }

  [[nodiscard]] Operand at(int64_t expert) const {
    std::byte* const data = weights_.data() + expert * expert_bytes_;
    std::optional<Matrix> bias;
    if (biases_.data() != nullptr) {
      bias = Matrix::dense(biases_.data(), DType::f32, 0, columns_).row(expert);
    }
    if (format_) return {BlockPanels(isa_, data, *format_, depth_, columns_), bias};
    return {Panels(isa_, data, dtype_, depth_, columns_), bias};
  }

  [[nodiscard]] int64_t bytes() const { return weights_.bytes() + biases_.bytes(); }

 private:
  Isa isa_ = Isa::baseline;
  std::optional<QuantFormat> format_;
  DType dtype_ = DType::f32;  ///< Unless there is a format.
  int64_t depth_ = 0;
  int64_t columns_ = 0;
  int64_t expert_bytes_ = 0;
  Memory weights_;
  Memory biases_;
};

}  // namespace

struct Experts::State final : LayerWeights {
  LayerSpec layer_spec;
  Isa isa;
  std::array<PackedOperands, kMaxParts> inputs;
  PackedOperands output;

  State(const Call& call, const LayerWeights& source)
      : layer_spec(source.spec()),
        isa(call.executor().isa()),
        output(call, layer_spec.experts, [&](int64_t e) { return source.output_projection(e); }) {
    for (int part = 0; part < layer_spec.input_parts(); ++part) {
      inputs[part] = PackedOperands(call, layer_spec.experts,
                                    [&](int64_t e) { return source.input_projection(e, part); });
    }
  }

  [[nodiscard]] const LayerSpec& spec() const override { return layer_spec; }
  [[nodiscard]] Operand input_projection(int64_t expert, int part) const override {
    return inputs[part].at(expert);
  }
  [[nodiscard]] Operand output_projection(int64_t expert) const override {
    return output.at(expert);
  }
  // The caller has no address of anything here.
  void check_apart(const Checker& /*check*/, Name /*name*/,
                   const ConstTensor& /*out*/) const override {}
};

Experts::Experts(Context& context, const Weights& gate_up, const Weights& down,
                 const ExpertsOptions& options) {
  const WeightsInPlace source(kCheck, gate_up, down, options);
  const Call call(context, kCheck);
  state_ = or_memory_error(kCheck, [&] { return std::make_shared<const State>(call, source); });
}

void Experts::operator()(Context& context, const ConstTensor& x, const ConstTensor& expert_ids,
                         const ConstTensor& weights, const Tensor& out,
                         const ForwardOptions& options) const {
  Call call(context, kCheck);
  kCheck.require(context.isa() == state_->isa, "the weights were packed for ", name_of(state_->isa),
                 ", but the Context runs ", name_of(context.isa()));
  forward(call, *state_, {x, expert_ids, weights, options.addend, out, std::nullopt});
}

int64_t Experts::num_experts() const {
  return state_->layer_spec.experts;
}

int64_t Experts::model_width() const {
  return state_->layer_spec.model_width;
}

int64_t Experts::expert_width() const {
  return state_->layer_spec.expert_width;
}

std::size_t Experts::nbytes() const {
  return state_->inputs[0].bytes() + state_->inputs[1].bytes() + state_->output.bytes();
}

}  // namespace halmoe
