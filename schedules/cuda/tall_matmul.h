// A block copies each step's activations and weights to shared memory. Where those are records,
// each thread takes its codes from there, decodes a run of them into registers, and multiplies. It
// stores its sums from its registers, since it has adjacent columns.
//
// Without `selects_instructions` a kernel is correct, and slow.
#pragma once

#include "generators/algorithms/records/decoding_matmul.h"
#include "generators/algorithms/records/epilogue.h"
#include "schedules/cuda/in_threads.h"
#include "schedules/passes/gpu/run_product.h"
#include "schedules/passes/gpu/tensor_core_kernel.h"

namespace halmoe::schedules::cuda {

namespace detail {

using algorithms::records::Epilogue;
using algorithms::records::TallMatmul;

inline void epilogue(const TallMatmul& s, Epilogue& end, const InThreads& in_threads) {
  const RVar thread("thread");
  const RVar chunk(passes::kRowChunkLoop);
  const RVar round("round");
  const RDom& at = end.stored;
  // Halide would find no room needed by a thread that stores nothing, and so no fixed size.
  const auto in_thread = [&](Func& stage, const RVar& loop) -> Func& {
    return stage.compute_at(end.out, loop).bound_extent(s.thread, 1).store_in(MemoryType::Stack);
  };

  declare_disjoint(end.out);
  end.out.update().rename(at[0], RVar(passes::kStoredWordLoop)).rename(at[2], chunk);
  end.out.update().rename(at[3], thread).rename(at[4], round);
  end.out.update().unroll(at[1]).gpu_threads(thread).gpu_blocks(at[5]);
  in_thread(end.target, chunk).bound(end.row, 0, algorithms::records::kOwnRows).unroll(end.row);
  in_thread(end.result, chunk).bound(s.word, 0, 4).unroll(s.word).unroll(end.row);
  for (int output = 0; output < static_cast<int>(RecordOutput::floats); ++output)
    end.result.specialize(end.output == output);
  in_thread(end.value, chunk).bound(s.column, 0, kLaneColumns).unroll(s.column).unroll(end.row);
  in_thread(end.bias, thread).unroll(s.column).specialize(!end.has_bias);
  if (end.factor.defined()) in_thread(end.factor, thread).unroll(s.column);
  if (end.row_factor.defined())
    in_thread(end.row_factor, chunk).unroll(end.row).specialize(!end.has_row_factors);
  in_threads(end.loaded.bound(end.chunk, 0, s.shape.rows / algorithms::records::kChunkRows),
             end.out, round);
}

/// All but the weights. A stage has `stage_words`.
inline void tall_matmul(TallMatmul& s, Epilogue& end, int stage_words,
                        const InThreads& in_threads) {
  const RVar step(passes::kStepLoop);
  const RVar depth(passes::kInStepLoop);
  const RVar run("run");
  epilogue(s, end, in_threads);
  in_threads(s.sum, end.out, RVar("round"));
  s.sum.bound(s.fragment, 0, s.shape.rows / algorithms::records::kFragmentRows);
  s.sum.update().rename(s.term.x, depth).rename(s.term.y, run).rename(s.term.z, step);
  s.sum.update().reorder(depth, s.column, s.row, s.fragment, s.thread, run, step);
  s.sum.update().gpu_threads(s.thread).unroll(run);

  s.staged.compute_at(s.sum, step).store_in(MemoryType::GPUShared).bound(s.word, 0, stage_words);
  const RDom& a = s.of_activations;
  copy_lines(s.staged, 0, a.x, a.y, a.w, {a.z});
}

inline void use_tensor_cores(Pipeline pipeline, const TallMatmul& s, DType type, int run_depth,
                             const passes::Stages& stages, const Target& target) {
  constexpr int kProducerRegisters = 40;
  const auto select_product = [=, shape = s.shape](passes::InlinePtx& ptx) {
    return std::make_unique<passes::SelectRunProduct>(shape, run_depth, type, stages, ptx);
  };
  pipeline.add_custom_lowering_pass(new passes::UseTensorCores(
      {s.shape.unit, s.shape.threads(), s.shape.blocks_per_multiprocessor, stages,
       s.shape.is_persistent() ? kProducerRegisters : 0, s.sum.name(), select_product},
      target));
}

}  // namespace detail

inline void decoding_matmul(algorithms::records::DecodingMatmul& s, detail::Epilogue& end,
                            DType type, const Pipeline& pipeline, const Target& target,
                            bool selects_instructions) {
  const RVar step(passes::kStepLoop);
  const RVar run("run");
  const RVar thread("thread");
  const RVar pass("pass");
  const InThreads in_threads{s.thread, s.shape.threads(), selects_instructions};
  const int stage_words = s.shape.stage_words(s.layout);
  detail::tall_matmul(s, end, stage_words, in_threads);
  const auto copy_vectors = [&](int update, const RDom& r) {
    declare_disjoint(s.staged, update);
    s.staged.update(update)
        .split(r.y, pass, thread, passes::kCopyingThreads, TailStrategy::GuardWithIf)
        .reorder(r.x, pass, thread)
        .vectorize(r.x)
        .unroll(pass)
        .gpu_threads(thread);
  };
  copy_vectors(1, s.of_records);
  if (s.of_grid.defined()) copy_vectors(2, s.of_grid);

  // A whole step of wide codes would take too many registers.
  in_threads(s.codes, s.sum, s.layout.codes.bits < 8 ? step : run, true);
  if (s.layout.codes.has_grid()) {
    in_threads(s.tails, s.sum, step);
    // `mma.sync` leaves no other work to hide the loads behind, and `wgmma` few registers.
    in_threads(s.ranks, s.sum, s.shape.unit == TensorUnit::wgmma ? run : step);
  }
  for (Func* stage : {&s.gains, &s.by_lane, &s.held}) {
    if (stage->defined()) in_threads(*stage, end.out, RVar("round"));
  }
  for (Func& numbers : s.numbers) in_threads(numbers, s.sum, step, true);
  for (Func& made : s.made) in_threads(made, s.sum, step);
  for (Func& taken : s.taken) in_threads(taken, s.sum, run);
  in_threads(s.weights, s.sum, run);

  if (!selects_instructions) return finish(pipeline);
  const int alignment =
      s.shape.unit == TensorUnit::wgmma ? passes::kSwizzleBytes : passes::kLineBytes;
  detail::use_tensor_cores(
      pipeline, s, type, kRunDepth,
      {s.shape.stages(s.layout), 4 * stage_words, 4 * s.shape.activation_words(), alignment},
      target);
}

inline void float_tall_matmul(algorithms::records::FloatTallMatmul& s, detail::Epilogue& end,
                              DType type, const Pipeline& pipeline, const Target& target,
                              bool selects_instructions) {
  const int bytes = (s.shape.rows + s.shape.columns()) * passes::kLineBytes;
  detail::tall_matmul(s, end, bytes / 4, {s.thread, s.shape.threads(), selects_instructions});
  s.staged.update(1).unroll(s.of_weights[4]).unroll(s.of_weights[5]);  // The rest is a box.

  if (!selects_instructions) return finish(pipeline);
  detail::use_tensor_cores(pipeline, s, type, s.shape.depth,
                           {s.shape.most_stages, bytes, bytes, passes::kSwizzleBytes}, target);
}

}  // namespace halmoe::schedules::cuda
