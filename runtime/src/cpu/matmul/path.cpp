#include "runtime/src/cpu/matmul/path.h"

#include <array>
#include <stdexcept>

#include "runtime/src/cpu/matmul/path_kernels.h"

namespace halmoe::internal::cpu {
namespace {

using namespace layouts;

// For tasks in which packing the weights would not pay.

constexpr MatmulPath kInPlaceOnAmx{.name = "bfloat16 on AMX tiles",
                                   .needs = Features::amx,
                                   .serves = kBf16InPlace,
                                   .rounding = {.to_bfloat16 = true},
                                   .blocking = &kAmxBlocking,
                                   .stage = pack_rows,
                                   .packing = nullptr,
                                   .multiply = multiply_swapped_on_amx};

constexpr MatmulPath kInPlace{.name = "float32 multiply-adds",
                              .serves = kFloatWeights | kBf16InPlace,
                              .blocking = &kInPlaceBlocking,
                              .stage = leave_rows,
                              .packing = nullptr,
                              .multiply = multiply_in_place};

constexpr MatmulPath kOnStoredBlocks{.name = "float32 multiply-adds",
                                     .serves = kNarrowBlocks | kWideBlocks,
                                     .blocking = &kBlockBlocking,
                                     .stage = scale_rows,
                                     .packing = nullptr,
                                     .multiply = multiply_by_stored_blocks};

constexpr MatmulPath kInt8OnStoredBlocks{.name = "int8 products",
                                         .serves = kNarrowBlocks | kWideBlocks,
                                         .rounding = {.to_int8 = true},
                                         .blocking = &kInt8Blocking,
                                         .stage = round_rows,
                                         .packing = nullptr,
                                         .multiply = multiply_by_stored_blocks_in_int8};

// For any task.

constexpr MatmulPath kInt8OnBlocks{.name = "int8 products",
                                   .serves = kNarrowBlocks | kWideBlocks,
                                   .rounding = {.to_int8 = true},
                                   .blocking = &kInt8Blocking,
                                   .stage = round_rows,
                                   .packing = &kIntoBlockPanels,
                                   .multiply = multiply_by_blocks_in_int8,
                                   .on_stored_blocks = &kInt8OnStoredBlocks};

constexpr MatmulPath kOnBlocks{.name = "float32 multiply-adds",
                               .serves = kNarrowBlocks | kWideBlocks | kFloatBlocks,
                               .blocking = &kBlockBlocking,
                               .stage = scale_rows,
                               .packing = &kIntoBlockPanels,
                               .multiply = multiply_by_blocks,
                               .on_stored_blocks = &kOnStoredBlocks};

/// Decodes blocks to bfloat16 for the tiles, and leaves few rows to a path in vector registers.
constexpr MatmulPath blocks_on_amx(const MatmulPath& in_vectors) {
  return {.name = "bfloat16 on AMX tiles",
          .needs = Features::amx | Features::avx512,
          .serves = in_vectors.serves,
          .rounding = {.to_bfloat16 = true, .to_int8 = in_vectors.rounding.to_int8},
          .blocking = &kAmxBlocking,
          .stage = leave_rows,
          .packing = &kIntoBlockPanels,
          .multiply = multiply_blocks_on_amx,
          .under_few_rows = &in_vectors};
}

/// The first that applies is taken.
constexpr std::array kPaths{
    MatmulPath{.name = "bfloat16 on AMX tiles",
               .needs = Features::amx,
               .serves = kBf16InPlace | kPairPanels,
               .rounding = {.to_bfloat16 = true},
               .blocking = &kAmxBlocking,
               .stage = pad_rows,
               .packing = &kIntoPairPanels,
               .multiply = multiply_on_amx},
    MatmulPath{.name = "bfloat16 dot products",
               .needs = Features::avx512_bf16,
               .serves = kBf16InPlace | kPairPanels,
               .rounding = {.to_bfloat16 = true},
               .blocking = &kPairBlocking,
               .stage = pad_rows,
               .packing = &kIntoPairPanels,
               .multiply = multiply_by_dot_products},
    // Only the two above pack pair panels, so a machine that has some has AVX-512.
    MatmulPath{.name = "float32 multiply-adds",
               .serves = kPairPanels,
               .blocking = &kPairBlocking,
               .stage = pad_rows,
               .packing = &kIntoPairPanels,
               .multiply = multiply_by_widened_pairs},
    MatmulPath{.name = "float32 multiply-adds",
               .serves = kFloatWeights | kBf16InPlace,
               .blocking = &kFloatBlocking,
               .stage = leave_rows,
               .packing = &kIntoPanels,
               .multiply = multiply_by_panels},
    blocks_on_amx(kInt8OnBlocks),
    blocks_on_amx(kOnBlocks),
    kInt8OnBlocks,
    kOnBlocks,
    MatmulPath{.name = "float32 multiply-adds",
               .serves = kRaggedBlocks,
               .blocking = &kFloatBlocking,
               .stage = leave_rows,
               .packing = &kRaggedBlocksIntoPanels,
               .multiply = multiply_by_panels},
};

}  // namespace

const MatmulPath& choose_path(Features features, const WeightType& weights, Rounding allowed) {
  if (allowed.demands_int8_under_narrow_weights) {
    allowed.to_int8 = weights.kind == kNarrowBlocks;
    if (allowed.to_int8) allowed.to_bfloat16 = false;
  }
  for (const MatmulPath& path : kPaths) {
    if (has(features, path.needs) && (path.serves & weights.kind) != 0 &&
        allowed.permits(path.rounding)) {
      return path;
    }
  }
  throw std::logic_error("halmoe: no matmul path serves these weights");
}

const MatmulPath* path_for_task(Features features, const MatmulPath& path,
                                const WeightView& weights, int64_t rows) {
  if (weights.type().encoding && !weights.is_packed()) {
    const MatmulPath* few = path.under_few_rows;
    const MatmulPath& in_vectors =
        few != nullptr && rows <= few->blocking->most_in_place_rows ? *few : path;
    // In vector registers, reading in place costs no more than packing, whatever the rows.
    if (in_vectors.on_stored_blocks != nullptr && can_read_in_place(features, weights.as<Blocks>()))
      return in_vectors.on_stored_blocks;
    return &in_vectors == &path ? nullptr : &in_vectors;
  }
  const Matrix* matrix = weights.matrix();
  if (matrix == nullptr) return nullptr;
  if (rows <= path.blocking->most_in_place_rows && can_read_in_place(*matrix, rows))
    return &kInPlace;
  return path.needs == kInPlaceOnAmx.needs && can_swap_on_amx(*matrix) ? &kInPlaceOnAmx : nullptr;
}

}  // namespace halmoe::internal::cpu
