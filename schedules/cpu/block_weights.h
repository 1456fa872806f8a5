// How every kernel on quantised weights fetches and decodes them: a step at a time, in registers.
#pragma once

#include "generators/algorithms/quantized/block_weights.h"
#include "schedules/cpu/prefetch.h"
#include "schedules/passes/fetch_rows.h"
#include "schedules/passes/look_up.h"
#include "schedules/passes/multiply_add.h"
#include "schedules/passes/shared_loads.h"

namespace halmoe::schedules::cpu {

inline Stage in_vectors(Stage stage, const Var& across, int lanes) {
  const Var lane("lane");
  return stage.split(across, across, lane, lanes, TailStrategy::RoundUp)
      .vectorize(lane)
      .unroll(across);
}

/// `stage` has the axes (across, down, ...), and is unrolled along both.
inline void in_registers(Func stage, const LoopLevel& level, int lanes) {
  const std::vector<Var> axes = stage.args();
  stage.compute_at(level).store_in(MemoryType::Register);
  in_vectors(stage, axes[0], lanes).unroll(axes[1]);
}

/// For a kernel that reads its own bytes as words, or turns blocks.
inline void share_loads(Pipeline pipeline) {
  pipeline.add_custom_lowering_pass(new passes::ShareLoads);
}

/// What a kernel on quantised weights asks of the lowering passes.
class BlockPasses {
 public:
  /// The generator's outputs must be defined. `inputs` are the planes of panels, or stored blocks.
  BlockPasses(Internal::GeneratorBase& generator, std::vector<ImageParam> inputs)
      : pipeline_(generator.get_pipeline()),
        target_(generator.context().target()),
        inputs_(std::move(inputs)) {
    share_loads(pipeline_);
  }

  [[nodiscard]] int lanes() const { return registers_of(target_).lanes(DType::f32); }
  [[nodiscard]] int width() const { return block_panel_width(registers_of(target_)); }

  /// The x86 baseline has no byte shuffle, and looks up one byte at a time.
  void shuffle(const Buffer<uint8_t>& table) const {
    if (target_.arch != Target::ARM && !target_.has_feature(Target::AVX2)) return;
    const Type bytes = UInt(8, 4 * lanes());
    const char* x86 = lanes() == 16 ? "llvm.x86.avx512.pshuf.b.512" : "llvm.x86.avx2.pshuf.b";
    const passes::Intrinsic instruction{
        "look_up",
        target_.arch == Target::ARM ? "llvm.aarch64.neon.tbl1.v16i8" : x86,
        bytes,
        {bytes, bytes}};
    add<passes::SelectLookUp>(table.name(), instruction);
    add<passes::DeclareIntrinsic>(instruction);
  }

  /// The x86 baseline has no such instruction.
  void fuse_multiply_adds() const {
    if (target_.arch != Target::ARM && !target_.has_feature(Target::FMA)) return;
    const Type floats = Float(32, lanes());
    const passes::Intrinsic instruction{"multiply_add",
                                        "llvm.fma.v" + std::to_string(lanes()) + "f32",
                                        floats,
                                        {floats, floats, floats}};
    add<passes::SelectMultiplyAdd>(instruction);
    add<passes::DeclareIntrinsic>(instruction);
  }

  /// Halide knows vpmaddubsw only at half of AVX-512's width.
  void multiply_pairs_at_full_width() const {
    if (!target_.has_feature(Target::AVX512_Skylake)) return;
    add<passes::DeclareIntrinsic>(passes::Intrinsic{"saturating_dot_product",
                                                    "llvm.x86.avx512.pmaddubs.w.512",
                                                    Int(16, 32),
                                                    {UInt(8, 64), Int(8, 64)}});
  }

  /// Halide has a function for vpdpbusd on 256 bits, but declares it for Zen 4 alone.
  void multiply_quads_with_avx_vnni() const {
    if (!target_.has_feature(Target::AVXVNNI)) return;
    add<passes::DeclareIntrinsic>(passes::Intrinsic{
        "dot_product", "dpbusdx8", Int(32, 8), {Int(32, 8), UInt(8, 32), Int(8, 32)}});
  }

  /// Each plane is a stream. The factors' are the slower ones.
  void stream_panels(int code_lead = kLongStreamLead,
                     passes::Cache cache = passes::Cache::first) const {
    for (const ImageParam& plane : inputs_) {
      add<passes::FetchAhead>(plane.name(), plane.dimensions() == 4 ? code_lead : kWeightStreamLead,
                              cache);
    }
    add<passes::DeclarePrefetch>(inputs_.front().name());
  }

  /// For the int8 kernels, which memory bounds under one row. With AVX-512 they ask for a whole
  /// step's lines at once, and L2 keeps more requests in flight than L1. AVX2 gains nothing.
  void stream_panels_through_l2() const {
    if (!target_.has_feature(Target::AVX512_Skylake)) return stream_panels();
    stream_panels(kL2StreamLead, passes::Cache::second);
  }

  /// `stage` has `elements` for each column of a panel. Each time that it is computed, `bytes` for
  /// each column of the next panel are fetched.
  void fetch_next_columns(const Func& stage, int elements, double bytes) const {
    add<passes::FetchRows>(stage.name(), elements, inputs_.front(), bytes);
    add<passes::DeclarePrefetch>(inputs_.front().name());
  }

 private:
  template <class Pass>
  void add(const auto&... arguments) const {
    Pipeline(pipeline_).add_custom_lowering_pass(new Pass(arguments...));
  }

  Pipeline pipeline_;
  Target target_;
  std::vector<ImageParam> inputs_;
};

/// A block of one step stays in registers. A longer one waits in L1 for its steps.
inline void turn_blocks(algorithms::TurnedPieces& s, const LoopLevel& each_block, int lanes,
                        bool is_short) {
  Func& turned = s.turns.back();
  in_vectors(turned.compute_at(each_block).store_in(MemoryType::Stack), s.element, lanes);
  if (is_short) turned.unroll(s.piece).unroll(s.vector);
  for (Func& turn : s.turns) {
    turn.bound(s.element, 0, s.words * lanes);
    if (&turn != &turned) in_registers(turn, LoopLevel(turned, s.piece), lanes);
  }
  const Var column("column");
  s.loaded.compute_at(s.turns.front(), s.element)
      .store_in(MemoryType::Register)
      .split(s.byte, column, s.byte, 4 * s.words, TailStrategy::RoundUp)
      .vectorize(s.byte)
      .vectorize(column);
}

/// Computes the factors that are needed within `level`.
inline void decode_factors(algorithms::BlockWeights& w, const LoopLevel& level,
                           const BlockPasses& passes) {
  for (const Func& factor : {w.scale, w.offset, w.zero_point}) {
    if (factor.defined()) in_registers(factor, level, passes.lanes());
  }
}

/// A block's indices into a grid are worked out in vectors, and wait in L1. Each is then one scalar
/// load, where taking it from a register would occupy the vector units.
inline void decode_entries(algorithms::BlockWeights& w, const LoopLevel& each_block,
                           const BlockPasses& passes) {
  if (!w.entries.defined()) return;
  in_vectors(w.entries.compute_at(each_block).store_in(MemoryType::Stack), w.column, passes.lanes())
      .unroll(w.entry);
}

/// Computes the levels that are needed within `level`.
inline void decode_levels(algorithms::BlockWeights& w, const LoopLevel& level,
                          const BlockPasses& passes) {
  if (!w.levels.defined()) return;
  in_registers(w.levels, level, passes.lanes());
  if (w.ranks.defined()) {
    // A load for each lane. Gather instructions are slow on AMD's cores, and on many of Intel's.
    const Var lane("lane");
    w.ranks.compute_at(level)
        .store_in(MemoryType::Register)
        .split(w.column, w.column, lane, passes.lanes(), TailStrategy::RoundUp)
        .unroll(lane)
        .unroll(w.column)
        .unroll(w.entry);
  }
  if (!w.table.defined()) return;
  const LoopLevel each_vector(w.levels, w.column);
  in_registers(w.codes, each_vector, passes.lanes());
  in_registers(w.code_bytes, each_vector, 4 * passes.lanes());
  in_registers(w.looked_up, each_vector, 4 * passes.lanes());
  passes.shuffle(w.table);
}

}  // namespace halmoe::schedules::cpu
