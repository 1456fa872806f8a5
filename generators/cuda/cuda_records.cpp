// The kernels on records that run on any card.

#include "generators/cuda/record_inputs.h"
#include "schedules/cuda/records.h"

namespace halmoe::generators {
namespace {

using namespace algorithms::records;

class Widen : public Generator<Widen> {
 public:
  PackingParam packing{"packing"};
  DTypeParam to{"to"};
  Input<Buffer<uint32_t, 3>> records{"records"};
  Input<Buffer<float, 2>> column_factors{"column_factors"};
  Input<Buffer<uint32_t, 1>> grid{"grid"};
  /// Rows from here on are the odd columns, and those before the even ones. 0 keeps the order.
  Input<int> first_odd_row{"first_odd_row"};
  Output<Buffer<void, 3>> out{"out"};  // (depth in whole steps, row, expert)

  void configure() { out.set_type(storage_type(to)); }

  void generate() {
    const Var row("row");
    const Expr column = select(first_odd_row == 0, row, row < first_odd_row, 2 * row,
                               2 * (row - first_odd_row) + 1);
    WidenRecords stages =
        widen_records(packing, records, grid, lambda(row, column), column_factors, to);
    out = stages.out;
    require_dense_rows(records, column_factors, grid, out);
    schedules::cuda::widen_records(stages, lanes_of(to, true));
    schedules::cuda::finish(get_pipeline());
  }
};

class MultiplyExactly : public OnRecords<MultiplyExactly> {
 public:
  Input<Buffer<float, 2>> x{"x"};  // (depth in whole steps, row)
  Input<int> columns{"columns"};
  Output<Buffer<float, 2>> out{"out"};  // (column, row)

  void generate() {
    constexpr int kSlabs = kExactTileColumns / kRecordColumns;
    const TileList tiles = tile_list();
    const Expr strips = (slabs + (kSlabs - 1)) / kSlabs;
    ExactMatmul s;
    const Expr tile = s.work / strips;
    const Expr slab = min(s.work % strips * kSlabs + s.thread / kLanes, slabs - 1);
    const Var depth("depth");
    const Expr slot = tiles.slot(tile, records.dim(2).extent());
    s.multiply(packing.layout(), record_at(packing, records, slab, s.step, slot, grid),
               lambda(depth, s.row, s.work, x(depth, source_row(tiles.target(s.row, tile)))),
               records.dim(1).extent(), tiles.has_expert(tile) && tiles.rows(tile) > 0);

    RDom& at = s.stored =
        RDom({{0, kExactTileColumns}, {0, kExactTileRows}, {0, strips * tile_count}}, "stored");
    const Expr its_tile = at.z / strips;
    const Expr column = at.z % strips * kExactTileColumns + at.x;
    at.where(at.y < tiles.rows(its_tile) && column < columns);
    Expr sum = s.sum(at.x, at.y, at.z);
    if (packing.layout().has_column_factors()) sum *= factor_of(tiles, column, its_tile);
    s.out(Var(), Var()) = undef<float>();
    s.out(column, tiles.target(at.y, its_tile)) = sum + bias_of(tiles, column, its_tile);
    out = s.out;
    require_dense_rows(x, out, records, column_factors, grid);
    schedules::cuda::exact_matmul(s, packing.layout().codes.has_grid());
    schedules::cuda::finish(get_pipeline());
  }
};

class ReorderDepths : public Generator<ReorderDepths> {
 public:
  Input<Buffer<uint32_t, 2>> x{"x"};  // (pair of depths in whole steps, row)
  Output<Buffer<uint32_t, 2>> out{"out"};

  void generate() {
    const Func reordered = reorder_depths(x);
    out = reordered;
    require_dense_rows(x, out);
    schedules::cuda::reorder_depths(reordered);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Widen, widen_records)
HALIDE_REGISTER_GENERATOR(halmoe::generators::MultiplyExactly, multiply_records_exactly)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ReorderDepths, reorder_depths)
