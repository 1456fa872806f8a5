// The parameters and inputs that the kernels on packed records share.
#pragma once

#include "generators/algorithms/records/tile_list.h"
#include "generators/cuda/support.h"

namespace halmoe::generators {

class PackingParam : public GeneratorParam<layouts::cuda::Packing> {
 public:
  explicit PackingParam(const std::string& name) : GeneratorParam(name, {}, names()) {}

  [[nodiscard]] const layouts::cuda::RecordLayout& layout() const { return layout_of(value()); }

 private:
  static std::map<std::string, layouts::cuda::Packing> names() {
    std::map<std::string, layouts::cuda::Packing> all;
    for (const auto& layout : layouts::cuda::kRecordLayouts) {
      all.emplace(layout.name, static_cast<layouts::cuda::Packing>(all.size()));
    }
    return all;
  }
};

/// Row r of the output is x[r / uses] times its expert's columns, plus their bias.
template <class Kernel>
class OnTiles : public Generator<Kernel> {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  GeneratorInput<int> tiling{"tiling"}, tile_count{"tile_count", 1, 1, INT32_MAX};
  GeneratorInput<int> height{"height"}, all_rows{"all_rows", 1, 1, INT32_MAX};
  GeneratorInput<int> experts{"experts", 1, 1, INT32_MAX};
  GeneratorInput<Buffer<int32_t, 1>> expert_of{"expert_of"}, slot_of{"slot_of"};
  GeneratorInput<Buffer<int32_t, 1>> first_row_of{"first_row_of"}, rows_of{"rows_of"};
  GeneratorInput<Buffer<int32_t, 1>> order{"order"};
  GeneratorInput<bool> is_reordered{"is_reordered"};
  GeneratorInput<int> uses{"uses", 1, 1, INT32_MAX};
  GeneratorInput<Buffer<uint16_t, 3>> bias{"bias"};
  GeneratorInput<int> bias_type{"bias_type"};

 protected:
  algorithms::records::TileList tile_list() {
    allow_any_strides(expert_of, slot_of, first_row_of, rows_of, bias);
    require_dense_rows(order);
    return {tiling,  tile_count,   height,  all_rows, experts,     expert_of,
            slot_of, first_row_of, rows_of, order,    is_reordered};
  }

  [[nodiscard]] Expr source_row(const Expr& target) const {
    return algorithms::index_below(algorithms::quotient(target, uses), all_rows);
  }

  /// Columns that pad the last slab have none.
  [[nodiscard]] Expr bias_of(const algorithms::records::TileList& tiles, const Expr& column,
                             const Expr& tile) {
    const Expr stored = any_floats(bias, bias_type)(
        min(column, bias.dim(1).extent() - 1), min(tiles.expert(tile), bias.dim(2).extent() - 1));
    return select(has_bias() && tiles.has_expert(tile) && column < bias.dim(1).extent(), stored, 0);
  }
  [[nodiscard]] Expr has_bias() const { return bias_type != layouts::cuda::kAbsent; }
};

template <class Kernel>
class OnRecords : public OnTiles<Kernel> {  // NOLINT(bugprone-crtp-constructor-accessibility)
 public:
  PackingParam packing{"packing"};
  GeneratorInput<Buffer<uint32_t, 3>> records{"records"};  // (word of all slabs, step, slot)
  GeneratorInput<int> slabs{"slabs", 1, 1, INT32_MAX};
  GeneratorInput<Buffer<float, 2>> column_factors{"column_factors"};  // (column, expert)
  GeneratorInput<Buffer<uint32_t, 1>> grid{"grid"};

 protected:
  [[nodiscard]] Expr factor_of(const algorithms::records::TileList& tiles, const Expr& column,
                               const Expr& tile) {
    const Expr last = column_factors.dim(0).extent() - 1;
    return select(tiles.has_expert(tile), column_factors(min(column, last), tiles.expert(tile)), 0);
  }
};

}  // namespace halmoe::generators
