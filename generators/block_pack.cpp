// Quantised weights into block panels, and out of them as floats.

#include "generators/algorithms/quantized/dequantize.h"
#include "generators/block_inputs.h"
#include "schedules/cpu/block_panels.h"

namespace halmoe::generators {
namespace {

class PackBlocks : public Generator<PackBlocks> {
 public:
  EncodingParam encoding{"encoding"};
  Input<Buffer<uint8_t, 2>> bytes{"bytes"};  // (byte, column), in whole panels of columns

  void configure() {
    const layouts::Format& format = layouts::format_of(encoding);
    codes_ = add_output<Buffer<>>("codes", has_byte_codes(format) ? UInt(8) : UInt(32), 4);
    for (const layouts::Factor factor : layouts::kFactors) {
      const bool is_read = layouts::has_blocks(encoding);
      factors_[factor] = add_output<Buffer<>>(
          "factor_" + std::to_string(factor),
          algorithms::type_of(is_read ? format.scales.numbers[factor] : layouts::Number::none), 3);
    }
  }

  void generate() {
    const layouts::Registers registers = schedules::cpu::registers_of(get_target());
    const int width = layouts::block_panel_width(registers);
    auto stages = algorithms::pack_blocks(encoding, bytes, registers.lanes(DType::f32), width);
    require_dense_rows(bytes);
    *codes_ = stages.codes;
    require_code_plane(*codes_, layouts::format_of(encoding), width);
    for (const layouts::Factor factor : layouts::kFactors) {
      *factors_[factor] = stages.factors[factor];
      require_factor_plane(*factors_[factor], width);
    }
    schedule(*this, schedules::cpu::pack_blocks, stages,
             schedules::cpu::BlockPasses(*this, {bytes}));
  }

 private:
  Output<Buffer<>>* codes_ = nullptr;
  std::array<Output<Buffer<>>*, layouts::kFactors.size()> factors_{};
};

class PackNumbers : public Generator<PackNumbers> {
 public:
  DTypeParam from{"from"};
  DTypeParam to{"to"};
  Input<Buffer<void, 2>> numbers{"numbers"};  // (group, row)
  Input<int32_t> rows{"rows"}, values{"values"}, first_row{"first_row"}, first_value{"first_value"};
  Input<int32_t> step_values{"step_values"}, width{"width"}, columns{"columns"};
  Output<Buffer<void, 3>> out{"out"};  // (position, index, panel)

  void configure() {
    numbers.set_type(storage_type(from));
    out.set_type(storage_type(to));
  }

  void generate() {
    const Var group("group");
    const Var row("row");
    Func converted("converted");
    const Expr stored = numbers(unsafe_promise_clamped(group, 0, numbers.dim(0).max()),
                                unsafe_promise_clamped(row, 0, numbers.dim(1).max()));
    // Signed zero points get 128 added, as their codes do.
    const Expr unsigned_bits = from == DType::i8 ? stored ^ 0x80 : stored;
    converted(group, row) =
        to == DType::f32 ? algorithms::widen_scale(from, stored) : unsigned_bits;
    auto stages = algorithms::pack_numbers(converted, {rows, values, first_row, first_value}, width,
                                           step_values, columns);
    out = stages.out;
    allow_any_strides(numbers);
    require_dense_rows(out);
    schedule(*this, schedules::cpu::pack_numbers, stages);
  }
};

/// `Word` is float, or uint32_t for two depths in bfloat16.
template <class Word>
class WidenBlocks : public Generator<WidenBlocks<Word>> {
 public:
  EncodingParam encoding{"encoding"};
  GeneratorOutput<Buffer<Word, 4>> out{"out"};  // (position, depth or pair, step, panel)

  void configure() { inputs_.add(*this, encoding); }

  void generate() {
    constexpr bool kIsFloat = std::is_same_v<Word, float>;
    const int width = layouts::block_panel_width(schedules::cpu::registers_of(this->get_target()));
    auto stages = (kIsFloat ? algorithms::widen_blocks : algorithms::blocks_to_pairs)(
        inputs_.weights(this->get_target()), width);
    out = stages.out;
    require_dense_rows(out);
    out.dim(0).set_extent(width).dim(1).set_extent(layouts::kStepValues / (kIsFloat ? 1 : 2));
    if (!kIsFloat) out.dim(1).set_stride(width);
    schedule(*this, schedules::cpu::widen_blocks, stages,
             schedules::cpu::BlockPasses(*this, inputs_.buffers()));
  }

 private:
  PanelInputs inputs_;
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::PackBlocks, pack_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::PackNumbers, pack_numbers)
HALIDE_REGISTER_GENERATOR(halmoe::generators::WidenBlocks<float>, widen_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::WidenBlocks<uint32_t>, blocks_to_pairs)
