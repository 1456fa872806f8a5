// One piece of the grouped matmul on quantised weights, and the two kernels that feed it.

#include "schedules/cpu/block_matmul.h"
#include "generators/support.h"

namespace halmoe::generators {
namespace {

/// A block of a panel is its headers and then its words, so the two buffers interleave.
template <class Words, class Headers>
void require_panels(Words& words, Headers& headers, QuantFormat format, int width) {
  const algorithms::BlockLayout layout = algorithms::layout_of(format);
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
    schedule(*this, schedules::cpu::pack_blocks, stages, width);
  }
};

class PrepareRows : public Generator<PrepareRows> {
 public:
  FormatParam format{"format"};
  Input<Buffer<float, 2>> x{"x"};             // (depth, row)
  Output<Buffer<float, 3>> totals{"totals"};  // (kind, group, row)
  Output<Buffer<float, 3>> scaled{"scaled"};  // (position, group, row); may be x itself.

  void generate() {
    const algorithms::BlockLayout layout = algorithms::layout_of(format);
    auto stages = algorithms::prepare_rows(format, x);
    totals = stages.totals;
    scaled = stages.scaled;
    require_dense_rows(x, totals, scaled);
    totals.dim(0).set_extent(layout.has_minimum ? 2 : 1);
    scaled.dim(0).set_extent(layout.group_values);
    schedule(*this, schedules::cpu::prepare_rows, stages,
             schedules::cpu::registers_of(get_target()));
  }
};

class MatmulBlocks : public Generator<MatmulBlocks> {
 public:
  FormatParam format{"format"};
  Input<Buffer<float, 3>> x{"x"};            // (depth, row, tile)
  Input<Buffer<float, 4>> totals{"totals"};  // (kind, group, row, tile)
  Input<Buffer<uint32_t, 4>> words{"words"};
  Input<Buffer<uint16_t, 3>> headers{"headers"};
  Input<Buffer<float, 3>> start{"start"};  // As out, and may be out itself.
  Output<Buffer<float, 3>> out{"out"};     // (column, row, tile)

  void generate() {
    const auto registers = schedules::cpu::registers_of(get_target());
    const int width = registers.panel_width(DType::f32);
    auto stages = algorithms::block_matmul(format, x, totals, words, headers, width, start,
                                           words.dim(2).extent());
    out = stages.out;
    require_dense_rows(x, totals, start, out);
    require_panels(words, headers, format, width);
    x.dim(1).set_stride(schedules::kStagedRowBytes / 4);
    totals.dim(1).set_stride(2).dim(2).set_stride(schedules::kRowTotals);
    schedule(*this, schedules::cpu::matmul_blocks, stages, registers,
             algorithms::layout_of(format));
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::PackBlocks, pack_blocks)
HALIDE_REGISTER_GENERATOR(halmoe::generators::PrepareRows, prepare_rows)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulBlocks, matmul_blocks)
