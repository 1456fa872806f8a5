// The instructions that copy and multiply one step, and the layout of shared memory that they need.
//
// Shared memory is a ring of stages, each with the left operand and then the right. An operand is
// lines of 128 bytes: one for each row or column, or if it is transposed, one for each depth of
// each 64 rows or columns. A line's eight 16-byte chunks are swizzled by its number, to spread the
// banks.
#pragma once

#include "schedules/passes/inline_ptx.h"
#include "schedules/passes/tensor_core_step.h"

namespace halmoe::schedules::passes {

#if HALIDE_VERSION_MAJOR == 21

class TensorCorePtx {
 public:
  TensorCorePtx(const TensorCoreKernel& kernel, InlinePtx& ptx)
      : kernel_(kernel), shape_(kernel.shape), ptx_(ptx) {}

  [[nodiscard]] bool is_wgmma() const { return shape_.unit == layouts::cuda::TensorUnit::wgmma; }
  [[nodiscard]] int stage_bytes() const { return (shape_.rows + shape_.columns) * kLineBytes; }

  [[nodiscard]] InlinePtx::Surroundings surroundings() const {
    using std::to_string;
    return {.header = is_wgmma() ? ".version 8.0\n.target sm_90a" : ".version 7.0\n.target sm_80",
            .declarations = ".extern .shared .align 1024 .b8 ring[];",
            .directives = ".maxntid " + to_string(shape_.threads()) + "\n.minnctapersm " +
                          to_string(shape_.blocks_per_multiprocessor),
            .registers = ".reg .f32 sum<" + to_string(shape_.warp_rows * shape_.columns / 32) +
                         ">; .reg .b32 left<" + to_string(shape_.warp_rows / 4) + ">, right<4>;"};
  }

  Expr ring() { return ptx_.value(Int(32), "mov.u32 $r, ring;"); }

  /// Sums live in named registers, which LLVM never sees, and so never copies while `wgmma` runs.
  [[nodiscard]] std::string sum(int down, int across, int pair) const {
    return "sum" + std::to_string((down * shape_.columns / 8 + across) * 2 + pair);
  }

  /// The same rounding as `algorithms::narrow`, of two values at once.
  Expr round_pair(DType to, const Expr& low, const Expr& high) {
    return ptx_.value(UInt(32), "cvt.rn." + name(to) + "x2.f32 $r, $1, $0;", {low, high});
  }

  /// The constant is log2(e).
  Expr exponential(const Expr& value) {
    return ptx_.value(Float(32), "mul.f32 $r, $0, 0f3FB8AA3B; ex2.approx.ftz.f32 $r, $r;", {value});
  }

  Expr inverse(const Expr& value) {
    return ptx_.value(Float(32), "rcp.approx.ftz.f32 $r, $0;", {value});
  }

  /// Where a chunk lies in its stage.
  [[nodiscard]] Expr offset(Side side, const Expr& index, const Expr& depth) const {
    const bool is_transposed = kernel_.is_transposed[side];
    const Expr line = is_transposed ? index / kLineLanes * kLineLanes + depth : index;
    const Expr chunk = (is_transposed ? index % kLineLanes : depth) / layouts::cuda::kTileLanes;
    const int first_line = side == kLeft ? 0 : shape_.rows;
    return ir::simplify((ir::simplify(chunk) ^ ir::simplify(line % 8)) * kChunkBytes +
                        (line + first_line) * kLineBytes);
  }

  /// Writes zeros unless `is_read`.
  ir::Stmt copy(const Expr& to, const Expr& from, const Expr& is_read) {
    return ptx_.statement("cp.async.cg.shared.global [$0], [$1], 16, $2;",
                          {to, from, select(is_read, kChunkBytes, 0)});
  }

  ir::Stmt end_group_of_copies() { return ptx_.statement("cp.async.commit_group;"); }

  /// Waits until every thread has no more than its last `groups` of copies under way.
  ir::Stmt await_copies(int groups) {
    return ptx_.statement("cp.async.wait_group " + std::to_string(groups) + ";" +
                          (is_wgmma() ? " fence.proxy.async.shared::cta;" : "") + " bar.sync 0;");
  }

  ir::Stmt await_products(int steps) {
    return ptx_.statement(
        is_wgmma() ? "wgmma.wait_group.sync.aligned " + std::to_string(steps) + ";" : "");
  }

  /// Adds the product of the operands in the stage at this address to the sums.
  ir::Stmt multiply(const Expr& stage, const Expr& thread) {
    std::vector<ir::Stmt> body;
    if (is_wgmma()) body.push_back(ptx_.statement("wgmma.fence.sync.aligned;"));
    for (int depth = 0; depth < layouts::cuda::kStepDepth; depth += kInstructionDepth) {
      body.push_back(is_wgmma() ? wgmma(stage, thread, depth) : mma(stage, thread, depth));
    }
    if (is_wgmma()) body.push_back(ptx_.statement("wgmma.commit_group.sync.aligned;"));
    return ir::Block::make(body);
  }

 private:
  static constexpr int kLineBytes = 128;
  static constexpr int kLineLanes = 64;
  static constexpr int kChunkBytes = 16;
  static constexpr int kInstructionDepth = 16;

  static std::string name(DType type) { return type == DType::bf16 ? "bf16" : "f16"; }

  [[nodiscard]] std::string operand_types() const {
    return name(kernel_.type) + "." + name(kernel_.type);
  }

  /// The four sums that a thread has of 16 rows by 8 columns.
  [[nodiscard]] std::string sums(int down, int across) const {
    return sum(down, across, 0) + "," + sum(down, across, 1) + "," + sum(down + 1, across, 0) +
           "," + sum(down + 1, across, 1);
  }

  /// Four warps multiply 64 rows by every column, straight from shared memory.
  ir::Stmt wgmma(const Expr& stage, const Expr& thread, int depth) {
    const auto descriptor = [&](Side side, const Expr& index) {
      // All but the swizzle count 16 bytes. Only a transposed operand has several panels.
      constexpr uint64_t kSwizzleOf128Bytes = uint64_t{1} << 62;
      constexpr uint64_t kToNextEightLines = uint64_t{8 * kLineBytes / kChunkBytes} << 32;
      constexpr uint64_t kToNextPanel = uint64_t{kLineLanes * kLineBytes / kChunkBytes} << 16;
      const Expr start = ((stage + offset(side, index, depth)) >> 4) & 0x3fff;
      return cast<uint64_t>(start) | Expr(kSwizzleOf128Bytes | kToNextEightLines | kToNextPanel);
    };
    std::string all = sums(0, 0);
    for (int across = 1; across < shape_.columns / 8; ++across) all += "," + sums(0, across);
    const auto flag = [&](Side side) { return kernel_.is_transposed[side] ? ", 1" : ", 0"; };
    return ptx_.statement("wgmma.mma_async.sync.aligned.m64n" + std::to_string(shape_.columns) +
                              "k16.f32." + operand_types() + " {" + all + "}, $0, $1, 1, 1, 1" +
                              flag(kLeft) + flag(kRight) + ";",
                          {descriptor(kLeft, thread / 128 * 64), descriptor(kRight, 0)});
  }

  static std::string registers(const std::string& stem, int first, int count) {
    std::string list = "{" + stem + std::to_string(first);
    for (int i = first + 1; i < first + count; ++i) list += "," + stem + std::to_string(i);
    return list + "}";
  }

  /// A warp loads 16 rows or columns by 16 of depth, as four 8 x 8 matrices. Each thread gives the
  /// address of one of their 32 lines.
  ir::Stmt load_fragments(Side side, const Expr& stage, const Expr& thread, int first, int depth,
                          const std::string& into) {
    const bool is_transposed = kernel_.is_transposed[side];
    const Expr odd_matrix = thread / 8 % 2 * 8;
    const Expr late_matrix = thread / 16 % 2 * 8;
    const Expr index = kernel_.warp_start(side, thread) + first +
                       (side == kLeft ? odd_matrix : late_matrix) +
                       (is_transposed ? 0 : thread % 8);
    const Expr at_depth =
        depth + (side == kLeft ? late_matrix : odd_matrix) + (is_transposed ? thread % 8 : 0);
    return ptx_.statement(std::string("ldmatrix.sync.aligned.m8n8.x4") +
                              (is_transposed ? ".trans" : "") + ".shared.b16 " + into + ", [$0];",
                          {stage + offset(side, index, at_depth)});
  }

  /// Each warp multiplies its own part of the tile, from registers.
  ir::Stmt mma(const Expr& stage, const Expr& thread, int depth) {
    std::vector<ir::Stmt> body;
    for (int row = 0; row < shape_.warp_rows; row += 16) {
      body.push_back(
          load_fragments(kLeft, stage, thread, row, depth, registers("left", row / 4, 4)));
    }
    for (int across = 0; across < shape_.columns / 8; ++across) {
      if (across % 2 == 0) {
        body.push_back(
            load_fragments(kRight, stage, thread, across * 8, depth, registers("right", 0, 4)));
      }
      for (int row = 0; row < shape_.warp_rows; row += 16) {
        const std::string fragment = "{" + sums(row / 8, across) + "}";
        std::string text = "mma.sync.aligned.m16n8k16.row.col.f32." + operand_types() + ".f32 ";
        text += fragment + ", " + registers("left", row / 4, 4) + ", ";
        text += registers("right", across % 2 * 2, 2) + ", " + fragment + ";";
        body.push_back(ptx_.statement(text));
      }
    }
    return ir::Block::make(body);
  }

  const TensorCoreKernel& kernel_;
  const layouts::cuda::TileShape& shape_;
  InlinePtx& ptx_;
};

#endif

}  // namespace halmoe::schedules::passes
