// A layer's own copy of its weights, in the kernels' layout.
#pragma once

#include <array>
#include <functional>

#include "runtime/src/cpu/layer/operands.h"

namespace halmoe::internal::cpu {

/// One operand of every expert: panels at their own bit width, and float32 biases.
class PackedOperands {
 public:
  PackedOperands() = default;
  /// `operand_of(expert)` gives weights in place.
  PackedOperands(const Call& call, const Packing& packing, int64_t experts,
                 const std::function<Operand(int64_t)>& operand_of);

  [[nodiscard]] Operand at(int64_t expert) const;
  [[nodiscard]] WeightType type() const { return type_; }
  [[nodiscard]] int64_t bytes() const { return weights_.bytes() + biases_.bytes(); }

 private:
  Features features_ = Features::baseline;
  const Packing* packing_ = nullptr;
  WeightView source_;  ///< For its shape and type. Its memory may be gone.
  WeightType type_;
  int64_t expert_bytes_ = 0;
  Memory weights_;
  Memory biases_;
};

class PackedLayer : public LayerOperands {
 public:
  PackedLayer(const Call& call, const LayerOperands& source);

  [[nodiscard]] const LayerSpec& spec() const override { return spec_; }
  [[nodiscard]] WeightType input_type(int part) const override { return inputs_[part].type(); }
  [[nodiscard]] WeightType output_type() const override { return output_.type(); }
  [[nodiscard]] Operand input_projection(int64_t expert, int part) const override {
    return inputs_[part].at(expert);
  }
  [[nodiscard]] Operand output_projection(int64_t expert) const override {
    return output_.at(expert);
  }
  /// Whether kernels with these features read the same layout.
  [[nodiscard]] bool suits(Features features) const {
    return (features & layouts::kVectorFeatures) == (features_ & layouts::kVectorFeatures);
  }
  [[nodiscard]] int64_t bytes() const {
    return inputs_[0].bytes() + inputs_[1].bytes() + output_.bytes();
  }

 private:
  LayerSpec spec_;
  Features features_;
  std::array<PackedOperands, kMaxParts> inputs_;
  PackedOperands output_;
};

}  // namespace halmoe::internal::cpu
