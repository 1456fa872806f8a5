// One piece of the grouped matmul on quantised weights, and the kernels that feed it.

#include "schedules/cpu/block_matmul.h"
#include "generators/format_params.h"

namespace halmoe::generators {
namespace {

/// A block of a panel is its headers and then its words, so the two buffers interleave.
template <class Words, class Headers>
void require_panels(Words& words, Headers& headers, QuantFormat format, int width) {
  const layouts::BlockLayout layout = layouts::layout_of(format);
  require_dense_rows(words, headers);
  words.dim(0).set_extent(width).dim(1).set_extent(layout.words).set_stride(width);
  words.dim(2).set_stride(width * layout.packed_bytes() / 4);
  headers.dim(0).set_extent(width).dim(1).set_stride(width * layout.packed_bytes() / 2);
  headers.dim(2).set_stride(2 * words.dim(3).stride());
}

class PackBlocks : public Generator<PackBlocks> {
 public:
  FormatParam format{"format"};
  Input<Buffer<uint8_t, 2>> bytes{"bytes"};        // (byte, column)
  Output<Buffer<uint32_t, 4>> words{"words"};      // (position, word, block, panel)
  Output<Buffer<uint16_t, 3>> headers{"headers"};  // (position, block, panel)

  void generate() {
    const int width = schedules::cpu::registers_of(get_target()).panel_width(DType::f32);
    auto stages = algorithms::pack_blocks(format, bytes, width, bytes.dim(1).extent());
    words = stages.words;
    headers = stages.headers;
    require_dense_rows(bytes);
    require_panels(words, headers, format, width);
    schedule(*this, schedules::cpu::pack_blocks, stages, width, schedules::cpu::Prefetcher(*this),
             bytes);
  }
};

class ScaleRows : public Generator<ScaleRows> {
 public:
  FormatParam format{"format"};
  Input<Buffer<float, 2>> x{"x"};             // (depth, row)
  Output<Buffer<float, 3>> totals{"totals"};  // (kind, group, row)
  Output<Buffer<float, 3>> scaled{"scaled"};  // (position, group, row); may be x itself.

  void generate() {
    const layouts::BlockLayout layout = layouts::layout_of(format);
    auto stages = algorithms::scale_rows(format, x);
    totals = stages.totals;
    scaled = stages.scaled;
    require_dense_rows(x, totals, scaled);
    totals.dim(0).set_extent(layout.has_minimum ? 2 : 1);
    scaled.dim(0).set_extent(layout.group_values);
    schedule(*this, schedules::cpu::scale_rows, stages, layout);
  }
};

class RoundRows : public Generator<RoundRows> {
 public:
  FormatParam format{"format"};
  Input<Buffer<float, 2>> x{"x"};             // (depth, row)
  Output<Buffer<float, 3>> totals{"totals"};  // (kind, group, row)
  Output<Buffer<int8_t, 3>> codes{"codes"};   // (position, group, row)

  void generate() {
    const layouts::BlockLayout layout = layouts::layout_of(format);
    auto stages = algorithms::round_rows(format, x);
    totals = stages.totals;
    codes = stages.codes;
    require_dense_rows(x, totals, codes);
    totals.dim(0).set_extent(3);
    codes.dim(0).set_extent(layout.group_values);
    schedule(*this, schedules::cpu::round_rows, stages, layout);
  }
};

/// `Row` is float, or uint32_t for four int8 codes.
template <class Row>
class MatmulBlocks : public Generator<MatmulBlocks<Row>> {
 public:
  FormatParam format{"format"};
  GeneratorInput<Buffer<Row, 3>> x{"x"};              // (depth, row, tile)
  GeneratorInput<Buffer<float, 4>> totals{"totals"};  // (kind, group, row, tile)
  GeneratorInput<Buffer<uint32_t, 4>> words{"words"};
  GeneratorInput<Buffer<uint16_t, 3>> headers{"headers"};
  GeneratorInput<Buffer<float, 3>> start{"start"};  // As out, and may be out itself.
  GeneratorOutput<Buffer<float, 3>> out{"out"};     // (column, row, tile)

  void generate() {
    if constexpr (std::is_same_v<Row, float>) {
      define(algorithms::float_block_matmul, schedules::cpu::matmul_blocks,
             layouts::kStagedRowBytes / 4);
    } else {
      define(algorithms::int8_block_matmul, schedules::cpu::matmul_blocks_int8, layouts::kRowNotes);
    }
  }

 private:
  void define(const auto& algorithm, const auto& written, int row_stride) {
    const auto registers = schedules::cpu::registers_of(this->get_target());
    const int width = registers.panel_width(DType::f32);
    auto stages = algorithm(format, x, totals, words, headers, width, start, words.dim(2).extent());
    out = stages.out;
    require_dense_rows(x, totals, start, out);
    require_panels(words, headers, format, width);
    x.dim(1).set_stride(row_stride);
    totals.dim(1).set_stride(layouts::kGroupNotes).dim(2).set_stride(layouts::kRowNotes);
    schedule(*this, written, stages, registers, layouts::layout_of(format),
             schedules::cpu::Prefetcher(*this), words);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::PackBlocks, pack_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ScaleRows, scale_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::RoundRows, round_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulBlocks<float>, matmul_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulBlocks<uint32_t>, matmul_blocks_int8)
