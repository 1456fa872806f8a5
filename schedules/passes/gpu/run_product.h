// Selects tensor-core instructions for one run of depth, whose weights are the instruction's tall
// operand. Decoded weights are in registers. Floats are in shared memory, as the activations are.
#pragma once

#include "layouts/record_tiles.h"
#include "schedules/passes/gpu/product_nest.h"
#include "schedules/passes/gpu/ring.h"

namespace halmoe::schedules::passes {

class SelectRunProduct : public SelectProduct {
 public:
  SelectRunProduct(const layouts::cuda::RecordTileShape& shape, int depth, DType type,
                   const Stages& stages, InlinePtx& ptx)
      : SelectProduct(
            {{"fragment", shape.rows / 8}, {"row", 2}, {"column", kColumns}, {kInStepLoop, depth}},
            shape.threads(), kTeamThreads, type, stages, ptx),
        shape_(shape),
        depth_(depth) {}

 protected:
  ir::Stmt instructions_for(const Nest& nest) override {
    const Expr& fragment = nest.loops[0];
    const Expr& row = nest.loops[1];
    const Expr& column = nest.loops[2];
    const Expr own = thread() * nest.sums.count + (fragment * 2 + row) * kColumns + column;
    require_of_step(offset(nest, nest.sum_index, own) == 0, "sums must lie in fragments",
                    nest.sum_index);
    std::vector<Expr> guards = nest.guards;
    Run run{.sums = nest.sums,
            .rows = take_bound(nest, guards, fragment * 8 / shape_.granule * shape_.granule,
                               shape_.rows)};
    // With a case that multiplies nothing, the assembler would wait for each `wgmma`.
    require_of_step(ir::can_prove(run.rows > 0), "a guard must keep the first granule", run.rows);
    read_activations(nest, fragment * 8 + thread() % 4 * 2 + row, run);
    read_weights(nest, guards, run);
    require_none(guards);
    return shape_.unit == layouts::cuda::TensorUnit::wgmma ? wgmma(run) : mma(run);
  }

 private:
  static constexpr int kColumns = layouts::cuda::kLaneColumns;
  static constexpr int kTeamThreads = 128;

  struct Run {
    ThreadRegisters sums;
    int first_byte = 0;  ///< Of the activations, in their stage.
    Expr own_byte;       ///< In place of that, where each lane of a quad has a chunk of them.
    Expr rows;           ///< The granules that hold these are multiplied.
    ThreadRegisters weights;
    std::optional<int> first_weight_byte;  ///< In place of the registers.
    Expr is_multiplied = ir::const_true();
  };

  void read_activations(const Nest& nest, const Expr& line, Run& run) const {
    const ir::Load* load = word_of(nest, 1);
    const Expr& depth = nest.loops[3];
    const Expr first_of_line = line * (kLineBytes / 4);
    if (shape_.unit == layouts::cuda::TensorUnit::wgmma ||
        offset(nest, load->index, first_of_line + depth / 2)) {
      run.first_byte = first_byte(nest, 1, line, shape_.rows);
      return;
    }
    std::vector<Expr> chunks;
    for (int lane = 0; lane < layouts::cuda::kQuadLanes; ++lane) {
      const Expr its_depth = depth / 8 * 8 + 2 * lane + depth % 2;
      const Expr index =
          ir::substitute(depth.as<ir::Variable>()->name, its_depth, spelt_out(load->index));
      const int first = 4 * offset(nest, index, first_of_line + depth / 8).value_or(-1);
      require_in_lines(load, first, kChunkBytes, shape_.rows);
      chunks.emplace_back(first);
    }
    const Expr is_even = thread() % 2 == 0;
    run.own_byte = select(thread() % 4 < 2, select(is_even, chunks[0], chunks[1]),
                          select(is_even, chunks[2], chunks[3]));
  }

  void read_weights(const Nest& nest, std::vector<Expr>& guards, Run& run) const {
    const ir::Load* weight = word_of(nest, 0);
    const Expr& column = nest.loops[2];
    const Expr& depth = nest.loops[3];
    if (weight->name == shared() && shape_.unit == layouts::cuda::TensorUnit::wgmma) {
      const Expr line = team_start() + column % 2 * 64 + thread() / 32 % 4 * 16 + column / 2 * 8 +
                        thread() / 4 % 8;
      run.first_weight_byte = first_byte(nest, 0, line, shape_.columns());
      run.is_multiplied =
          uniform_team_start() < take_bound(nest, guards, team_start(), shape_.threads());
      return;
    }
    run.weights = registers_of(weight->name);
    const Expr holder = thread() / 4 * 4 + depth % 8 / 2;
    require_of_step(offset(nest, weight->index,
                           holder * run.weights.count + depth / 8 * kColumns + column) == 0,
                    "an element must be the one that the instruction takes", weight->index);
  }

  /// Of a factor that is `line` of some `lines` in shared memory.
  [[nodiscard]] int first_byte(const Nest& nest, int side, const Expr& line, int lines) const {
    const ir::Load* load = word_of(nest, side);
    const int first =
        4 * offset(nest, load->index, line * (kLineBytes / 4) + nest.loops[3] / 2).value_or(-1);
    require_in_lines(load, first, 2 * depth_, lines);
    return first;
  }

  /// That `load` takes `bytes` of each of some swizzled `lines`, from `first` on.
  void require_in_lines(const ir::Load* load, int first, int bytes, int lines) const {
    require_of_step(load->name == shared() && first >= 0 && first % bytes == 0 &&
                        first % kSwizzleBytes < kLineBytes &&
                        first / kLineBytes + lines <= stages_.swizzled_bytes / kLineBytes,
                    "an element must be the one that the instruction takes", load->index);
  }

  /// The load of which a factor is the half that the depth picks.
  [[nodiscard]] const ir::Load* word_of(const Nest& nest, int side) const {
    const Expr any = ir::Variable::make(UInt(32), "*");
    const Expr& factor = nest.factors.at(side);
    std::vector<Expr> found;
    const bool is_half = ir::expr_match(cast<uint16_t>(any >> any), factor, found);
    const auto* load = is_half ? found[0].as<ir::Load>() : nullptr;
    require_of_step(load != nullptr && ir::is_const_one(load->predicate) &&
                        offset(nest, cast<int>(found[1]), nest.loops[3] % 2 * 16) == 0,
                    "a factor is half of a word", factor);
    return load;
  }

  /// A thread's four columns are two strips of the instruction's 16 rows.
  static std::string weights_of(const Run& run, int strip, int half) {
    const int first = 2 * half * kColumns + 2 * strip;
    return vector_of({run.weights[first], run.weights[first + 1], run.weights[first + kColumns],
                      run.weights[first + kColumns + 1]});
  }

  /// Weights in shared memory give one strip a thread's even columns, and the other its odd ones.
  static std::string sums_of(const Run& run, int strip, int first_fragment, int count) {
    const int first = run.first_weight_byte ? strip : 2 * strip;
    const int apart = run.first_weight_byte ? 2 : 1;
    std::vector<std::string> names;
    for (int fragment = first_fragment; fragment < first_fragment + count; ++fragment) {
      for (const int own : {0, kColumns, apart, kColumns + apart})
        names.push_back(run.sums[fragment * 2 * kColumns + first + own]);
    }
    return vector_of(names);
  }

  /// A warp loads a fragment's eight rows as four 8 x 8 matrices. Each lane gives one line of one.
  /// Where a lane's depths are adjacent, it loads them by itself.
  ir::Stmt mma(const Run& run) {
    require_of_step(depth_ == 32, "a run is two instructions deep", depth_);
    const Expr lane = thread() % 32;
    const bool is_by_lane = run.own_byte.defined();
    const StageOffset at =
        stages_.offset(is_by_lane ? lane / 4 * kLineBytes + run.own_byte
                                  : lane % 8 * kLineBytes + lane / 8 * kChunkBytes + run.first_byte,
                       kChunkBytes, threads());
    const char* load = is_by_lane ? "ld.shared.v4.b32" : "ldmatrix.sync.aligned.m8n8.x4.shared.b16";
    std::string text = ".reg .pred has_rows; .reg .b32 rows<4>;";
    for (int fragment = 0; fragment < shape_.rows / 8; ++fragment) {
      if (fragment > 0 && fragment * 8 % shape_.granule == 0)
        text += text_of("\nsetp.gt.s32 has_rows,$1,", fragment * 8, "; @!has_rows bra.uni done;");
      text += text_of("\n", load, " {rows0,rows1,rows2,rows3},[$0+",
                      at.constant + fragment * kSwizzleBytes, "];");
      for (int half = 0; half < 2; ++half) {
        for (int strip = 0; strip < 2; ++strip) {
          const std::string sums = sums_of(run, strip, fragment, 1);
          text += text_of("\nmma.sync.aligned.m16n8k16.row.col", types(), ".f32 ", sums, ",",
                          weights_of(run, strip, half), ",{rows", 2 * half, ",rows", 2 * half + 1,
                          "},", sums, ";");
        }
      }
    }
    return ptx_.statement(text + "\ndone:", {variable(kStage) + at.varying, run.rows});
  }

  /// Four warps multiply all the rows at once, straight from shared memory. A run goes on while the
  /// next is decoded.
  ir::Stmt wgmma(const Run& run) {
    std::string text;
    std::vector<std::string> cases(shape_.rows / shape_.granule, "wgmma.fence.sync.aligned;");
    for (int part = 0; part < depth_ / 16; ++part) {
      text += describe(text_of("rows", part), "$0", run.first_byte + 32 * part);
      for (int strip = 0; strip < 2; ++strip) {
        std::string weights = text_of("weights", part, strip);
        if (run.first_weight_byte) {
          text +=
              describe(weights, "$2", *run.first_weight_byte + 64 * kLineBytes * strip + 32 * part);
        } else {
          weights = weights_of(run, strip, part);
        }
        for (int i = 0; i < std::ssize(cases); ++i) {
          const int rows = (i + 1) * shape_.granule;
          cases[i] += text_of("\nwgmma.mma_async.sync.aligned.m64n", rows, "k16", types(), " ",
                              sums_of(run, strip, 0, rows / 8), ",", weights, ",rows", part,
                              run.first_weight_byte ? ",1,1,1,0,0;" : ",1,1,1,0;");
        }
      }
    }
    for (std::string& one : cases) one += "wgmma.commit_group.sync.aligned;";
    const ir::Stmt product = ptx_.statement(text + switch_of("$1", cases),
                                            {variable(kStage), (run.rows - 1) / shape_.granule,
                                             variable(kStage) + uniform_team_start() * kLineBytes});
    std::vector all{ir::IfThenElse::make(run.is_multiplied, product),
                    ptx_.statement("wgmma.wait_group.sync.aligned 1;")};
    if (products() == 0) all.push_back(earlier_stages_are_read());
    return ir::Block::make(all);
  }

  layouts::cuda::RecordTileShape shape_;
  int depth_;
};

}  // namespace halmoe::schedules::passes
