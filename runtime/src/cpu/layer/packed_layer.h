// A layer's own copy of its weights, in the kernels' layout.
#pragma once

#include <array>

#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {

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
    call.check().require(depth_ <= Panels::kMaxDepth, "a weight matrix is ", depth_,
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

class PackedLayer : public LayerOperands {
 public:
  PackedLayer(const Call& call, const LayerOperands& source)
      : spec_(source.spec()),
        isa_(call.executor().isa()),
        output_(call, spec_.experts, [&](int64_t e) { return source.output_projection(e); }) {
    for (int part = 0; part < spec_.input_parts(); ++part) {
      inputs_[part] = PackedOperands(call, spec_.experts,
                                     [&](int64_t e) { return source.input_projection(e, part); });
    }
  }

  [[nodiscard]] const LayerSpec& spec() const override { return spec_; }
  [[nodiscard]] Operand input_projection(int64_t expert, int part) const override {
    return inputs_[part].at(expert);
  }
  [[nodiscard]] Operand output_projection(int64_t expert) const override {
    return output_.at(expert);
  }
  [[nodiscard]] Isa isa() const { return isa_; }
  [[nodiscard]] int64_t bytes() const {
    return inputs_[0].bytes() + inputs_[1].bytes() + output_.bytes();
  }

 private:
  LayerSpec spec_;
  Isa isa_;
  std::array<PackedOperands, kMaxParts> inputs_;
  PackedOperands output_;
};

}  // namespace halmoe::internal::cpu
