// One piece of the grouped matmul, on quantised weights: the buffers that units share.
#pragma once

#include "generators/block_inputs.h"

namespace halmoe::generators {

/// `Row` is the type of the staged rows. `WeightInputs` is PanelInputs or StoredInputs.
template <class Unit, class Row, class WeightInputs>
class BlockProducts : public Generator<Unit> {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  EncodingParam encoding{"encoding"};
  GeneratorInput<Buffer<Row, 3>> x{"x"};
  GeneratorInput<Buffer<float, 2>> start{"start"};  // As out, and may be out itself.
  GeneratorOutput<Buffer<float, 2>> out{"out"};     // (column, row), with up to kBlockTileRows rows

  void configure() { inputs_.add(*this, encoding); }

 protected:
  algorithms::BlockWeights weights() { return inputs_.weights(this->get_target()); }

  void finish(auto&& stages, int row_words, const auto& written) {
    out = stages.out;
    require_dense_rows(x, start, out);
    x.dim(1).set_stride(row_words);
    schedule(*this, written, stages, schedules::cpu::BlockPasses(*this, inputs_.buffers()));
  }

 private:
  WeightInputs inputs_;
};

}  // namespace halmoe::generators
