// Selects tensor-core instructions for a step whose two operands are floats in shared memory.
#pragma once

#include "layouts/tensor_tiles.h"
#include "schedules/passes/gpu/product_nest.h"
#include "schedules/passes/gpu/ring.h"

namespace halmoe::schedules::passes {

class SelectTileProduct : public SelectProduct {
 public:
  /// `is_transposed` is for the left operand and the right: whether a line has 64 rows or columns
  /// of one depth, and not 64 depths of one of them.
  SelectTileProduct(const layouts::cuda::TileShape& shape, DType type,
                    std::array<bool, 2> is_transposed, const Stages& stages, InlinePtx& ptx)
      : SelectProduct({{"down", shape.warp_rows / 8},
                       {"across", shape.columns / 8},
                       {"pair", 2},
                       {kInStepLoop, layouts::cuda::kStepDepth}},
                      shape.threads(), shape.team_rows() / shape.warp_rows * 32, type, stages, ptx),
        shape_(shape),
        is_transposed_(is_transposed) {}

 protected:
  ir::Stmt instructions_for(const Nest& nest) override {
    const Expr& down = nest.loops[0];
    const Expr& across = nest.loops[1];
    const Expr& pair = nest.loops[2];
    const Expr own = thread() * nest.sums.count + down * (shape_.columns / 4) + across * 2 + pair;
    require_of_step(offset(nest, nest.sum_index, own) == 0, "sums must lie in fragments",
                    nest.sum_index);
    const std::array lines{first_row_of(thread()) + down * 8 + thread() % 32 / 4,
                           across * 8 + thread() % 4 * 2 + pair};
    for (const int side : {kLeft, kRight}) {
      const auto* load = nest.factors.at(side).as<ir::Load>();
      require_of_step(
          load != nullptr && load->name == shared() && ir::is_const_one(load->predicate) &&
              offset(nest, load->index, element(side, lines.at(side), nest.loops[3])) == 0,
          "an element must be the one that the instruction takes", nest.factors.at(side));
    }
    std::vector<Expr> guards = nest.guards;
    const Expr is_multiplied = first_row_of(uniform_team_start()) <
                               take_bound(nest, guards, first_row_of(team_start()), shape_.rows);
    const int granule = shape_.column_granule();
    const Expr columns =
        granule == shape_.columns
            ? granule
            : take_bound(nest, guards, across * 8 / granule * granule, shape_.columns);
    require_of_step(ir::can_prove(columns > 0), "a guard must keep the first granule", columns);
    require_none(guards);
    if (shape_.unit == layouts::cuda::TensorUnit::mma)
      return ir::IfThenElse::make(is_multiplied, mma(nest.sums));
    const ir::Stmt product = ir::IfThenElse::make(is_multiplied, wgmma(nest.sums, columns));
    if (!shape_.is_persistent) return ir::Block::make(product, await_products(0));
    return ir::Block::make({product, await_products(1), earlier_stages_are_read()});
  }

 private:
  static constexpr int kLeft = 0;
  static constexpr int kRight = 1;
  static constexpr int kLineLanes = kLineBytes / 2;
  static constexpr int kInstructionDepth = 16;

  [[nodiscard]] Expr first_row_of(const Expr& thread) const {
    return thread / 32 * shape_.warp_rows;
  }

  /// In a stage, before the swizzle.
  [[nodiscard]] Expr element(int side, const Expr& index, const Expr& depth) const {
    const int first = side == kLeft ? 0 : shape_.rows * kLineLanes;
    if (!is_transposed_.at(side)) return first + index * kLineLanes + depth;
    return first + (index / kLineLanes * kLineLanes + depth) * kLineLanes + index % kLineLanes;
  }

  [[nodiscard]] int byte_of(int side, int index, int depth) const {
    return 2 * Sum(element(side, index, depth)).constant_over({}).value_or(0);
  }

  /// Those that a thread has of 16 rows, by `count` fragments of 8 columns.
  [[nodiscard]] std::string sums_of(const ThreadRegisters& sums, int row, int first,
                                    int count) const {
    std::vector<std::string> names;
    for (int across = first; across < first + count; ++across) {
      for (const int down : {row / 8, row / 8 + 1}) {
        for (const int pair : {0, 1})
          names.push_back(sums[down * shape_.columns / 4 + across * 2 + pair]);
      }
    }
    return vector_of(names);
  }

  ir::Stmt await_products(int steps) {
    return ptx_.statement(text_of("wgmma.wait_group.sync.aligned ", steps, ";"));
  }

  /// Four warps multiply 64 rows by the granules that hold `columns`, straight from shared memory.
  ir::Stmt wgmma(const ThreadRegisters& sums, const Expr& columns) {
    const int granule = shape_.column_granule();
    std::string text;
    std::vector<std::string> cases(shape_.columns / granule, "wgmma.fence.sync.aligned;");
    for (int depth = 0; depth < layouts::cuda::kStepDepth; depth += kInstructionDepth) {
      text += describe(text_of("left", depth), "$0", byte_of(kLeft, 0, depth)) +
              describe(text_of("right", depth), "$1", byte_of(kRight, 0, depth));
      for (int i = 0; i < std::ssize(cases); ++i) {
        const int width = (i + 1) * granule;
        cases[i] += text_of("\nwgmma.mma_async.sync.aligned.m64n", width, "k16", types(), " ",
                            sums_of(sums, 0, 0, width / 8), ",left", depth, ",right", depth,
                            ",1,1,1,", is_transposed_[kLeft], ",", is_transposed_[kRight], ";");
      }
    }
    for (std::string& one : cases) one += "wgmma.commit_group.sync.aligned;";
    return ptx_.statement(text + (cases.size() == 1 ? cases.front() : switch_of("$2", cases)),
                          {variable(kStage) + first_row_of(uniform_team_start()) * kLineBytes,
                           variable(kStage), (columns - 1) / granule});
  }

  /// A warp loads 16 rows or columns by 16 of depth, as four 8 x 8 matrices. Each lane gives the
  /// address of one of their 32 lines.
  ir::Stmt load_fragments(int side, int first, int depth, const std::string& stem) {
    const bool is_transposed = is_transposed_.at(side);
    const Expr odd_matrix = thread() / 8 % 2 * 8;
    const Expr late_matrix = thread() / 16 % 2 * 8;
    const Expr index = (side == kLeft ? first_row_of(thread()) + odd_matrix : late_matrix) + first +
                       (is_transposed ? 0 : thread() % 8);
    const Expr at_depth =
        depth + (side == kLeft ? late_matrix : odd_matrix) + (is_transposed ? thread() % 8 : 0);
    const StageOffset at =
        stages_.offset(ir::simplify(element(side, index, at_depth)) * 2, kChunkBytes, threads());
    return ptx_.statement(text_of("ldmatrix.sync.aligned.m8n8.x4", is_transposed ? ".trans" : "",
                                  ".shared.b16 ", four_of(stem), ",[$0+", at.constant, "];"),
                          {variable(kStage) + at.varying});
  }

  static std::string four_of(const std::string& stem) {
    return vector_of({stem + "0", stem + "1", stem + "2", stem + "3"});
  }

  /// Each warp multiplies its own part of the tile, from registers.
  ir::Stmt mma(const ThreadRegisters& sums) {
    const auto left = [](int row) { return text_of("left", row, "_"); };
    ptx_.declare("right_", 4);
    for (int row = 0; row < shape_.warp_rows; row += 16) ptx_.declare(left(row), 4);
    std::vector<ir::Stmt> body;
    for (int depth = 0; depth < layouts::cuda::kStepDepth; depth += kInstructionDepth) {
      for (int row = 0; row < shape_.warp_rows; row += 16)
        body.push_back(load_fragments(kLeft, row, depth, left(row)));
      for (int across = 0; across < shape_.columns / 8; ++across) {
        if (across % 2 == 0) body.push_back(load_fragments(kRight, across * 8, depth, "right_"));
        for (int row = 0; row < shape_.warp_rows; row += 16) {
          const std::string own = sums_of(sums, row, across, 1);
          body.push_back(ptx_.statement(text_of(
              "mma.sync.aligned.m16n8k16.row.col", types(), ".f32 ", own, ",", four_of(left(row)),
              ",{right_", across % 2 * 2, ",right_", across % 2 * 2 + 1, "},", own, ";")));
        }
      }
    }
    return ir::Block::make(body);
  }

  layouts::cuda::TileShape shape_;
  std::array<bool, 2> is_transposed_;
};

}  // namespace halmoe::schedules::passes
