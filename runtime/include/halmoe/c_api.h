/** @file
 * halmoe in C99. Each function is the C++ one of the same name, whose header has the details.
 *
 * - A function that returns a halmoe_status has written no output unless that is HALMOE_OK, and
 *   halmoe_last_error() then says why.
 * - A tensor is a view. A call copies its shape and strides, and never takes over its data.
 * - An option struct starts with its own size, and zero is the default of every other field. A null
 *   pointer to one means all defaults.
 * - A handle that a call gives out belongs to the caller, and is null after a failure. Handles may
 *   be destroyed in any order, and destroying null does nothing.
 * - A getter that returns no status gives 0, or null, for a null handle.
 * - A context serves one call at a time. Threads may share every other handle. */
#ifndef HALMOE_C_API_H
#define HALMOE_C_API_H

/* NOLINTBEGIN(modernize-*, performance-enum-size): this is C. */
#include <stddef.h>
#include <stdint.h>

#include "halmoe/dlpack.h"

#ifdef __cplusplus
extern "C" {
#endif

/** @name Errors, and the library
 * @{ */

/** Whether a call succeeded, or else what was wrong. Like every enumeration here it is an int32_t,
 * whose size does not depend on the compiler. */
typedef int32_t halmoe_status;
/** The values of #halmoe_status. */
enum {
  HALMOE_OK = 0,            /**< Success. */
  HALMOE_ERROR_VALUE = 1,   /**< A shape, an option, or a null pointer. */
  HALMOE_ERROR_TYPE = 2,    /**< A dtype. */
  HALMOE_ERROR_INDEX = 3,   /**< The value of an index. */
  HALMOE_ERROR_MEMORY = 4,  /**< An allocation failed. */
  HALMOE_ERROR_DEVICE = 5,  /**< The CUDA driver failed. The output may be partly written. */
  HALMOE_ERROR_INTERNAL = 6 /**< A callback threw, or halmoe has a bug. Likewise. */
};

/** The message of the calling thread's last failure, or "". It is valid until its next failure. */
const char* halmoe_last_error(void);

/** The library's release, as "major.minor.patch". */
const char* halmoe_version(void);

/** The most axes that a tensor may have. */
#define HALMOE_MAX_RANK 16

/** A shape, or a list of axis numbers. */
typedef struct halmoe_dims {
  int64_t size;                    /**< How many of `values` are in use. */
  int64_t values[HALMOE_MAX_RANK]; /**< The sizes, or the axis numbers. */
} halmoe_dims;

/** @} */

/** @name Contexts
 * @{ */

/** The threads, workspace and instruction set that operations run with. */
typedef struct halmoe_context halmoe_context;

/** An instruction set that kernels are built for. See halmoe::Isa. */
typedef int32_t halmoe_isa;
/** The values of #halmoe_isa. */
enum {
  HALMOE_ISA_DEFAULT = 0,     /**< None is named. */
  HALMOE_ISA_BASELINE = 1,    /**< Any x86-64 CPU. */
  HALMOE_ISA_AVX2 = 2,        /**< x86-64 with AVX2. */
  HALMOE_ISA_AVX512 = 3,      /**< x86-64 with AVX-512. */
  HALMOE_ISA_NEON = 4,        /**< Any 64-bit Arm CPU. */
  HALMOE_ISA_AVX512_BF16 = 5, /**< AVX-512 with dot products of bfloat16. */
  HALMOE_ISA_AMX = 6,         /**< AVX-512 with Intel's matrix units. */
  HALMOE_ISA_AVX512_VNNI = 7, /**< AVX-512 with dot products of bytes. */
  HALMOE_ISA_NEON_DOT = 8,    /**< 64-bit Arm with dot products of bytes. */
  HALMOE_ISA_AVX_VNNI = 9     /**< AVX2 with dot products of bytes. */
};

/** The name of an instruction set, such as "avx2". */
const char* halmoe_isa_name(halmoe_isa isa);
/** 1 if this build holds the instruction set and this machine runs it, and else 0. */
int32_t halmoe_isa_is_available(halmoe_isa isa);

/** The host's thread pool. Calls task(closure, 0) to task(closure, count - 1), in any order and on
 * any threads, and returns when all have returned. Tasks never wait for each other, and halmoe
 * never nests these calls. */
typedef void (*halmoe_parallel_for)(void* user, int32_t count,
                                    void (*task)(void* closure, int32_t index), void* closure);

/** The host's source of memory. Give both functions or neither. `user` must outlive the context,
 * and each plan, packed weights and experts that it makes, whose memory goes back on the thread
 * that destroys them. */
typedef struct halmoe_allocator {
  /** Returns `bytes` of memory at that alignment, or null if there is none. */
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  /** Takes back a block that `allocate` gave, with the size that was asked for. */
  void (*deallocate)(void* user, void* memory, size_t bytes);
  /** The first argument of both functions. */
  void* user;
} halmoe_allocator;

/** Whether to check index values on a device, which waits for the stream. */
typedef int32_t halmoe_check;
/** The values of #halmoe_check. */
enum { HALMOE_CHECK_DEFAULT = 0, HALMOE_CHECK_OFF = 1, HALMOE_CHECK_ON = 2 };

/** The options of halmoe_context_create(). */
typedef struct halmoe_context_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The most threads that a call uses. 0 takes the variable HALMOE_NUM_THREADS, or else the CPUs
   * that this process may use. */
  int64_t num_threads;
  /** The host's threads. With it, halmoe starts none and asks for up to num_threads tasks. */
  halmoe_parallel_for parallel_for;
  /** The first argument of `parallel_for`. */
  void* parallel_for_user;
  /** Where workspace, plans and packed weights come from, in place of the ordinary heap. */
  halmoe_allocator allocator;
  /** The best instruction set to use. By default the variable HALMOE_ISA, or the best there is. */
  halmoe_isa max_isa;
  /** Whether to check index values on a device. By default the variable HALMOE_CHECK, or off. */
  halmoe_check check;
  /** The cudaStream_t that operations on device tensors join. */
  void* cuda_stream;
  /** Device memory. It must reuse blocks in stream order. */
  halmoe_allocator cuda_allocator;
} halmoe_context_options;

/** Makes a context. Free it with halmoe_context_destroy(). */
halmoe_status halmoe_context_create(const halmoe_context_options* options,
                                    halmoe_context** context);
/** Frees a context, with its threads and workspace. */
void halmoe_context_destroy(halmoe_context* context);

/** The most threads that a call uses. */
int64_t halmoe_context_num_threads(const halmoe_context* context);
/** The instruction set in use. */
halmoe_isa halmoe_context_isa(const halmoe_context* context);
/** The memory that the context keeps between calls. */
size_t halmoe_context_workspace_bytes(const halmoe_context* context);

/** Frees the workspace. The next call allocates it again. */
halmoe_status halmoe_context_release_workspace(halmoe_context* context);
/** Replaces the option `cuda_stream` for later calls. */
halmoe_status halmoe_context_set_cuda_stream(halmoe_context* context, void* stream);

/** @} */

/** @name Weights
 * Where scales lie apart, an 8-bit float has DLPack's type for it, or is uint8 bits. Of two 4-bit
 * codes, the low one is the even column.
 * @{ */

/** One matrix, or one for each expert: floats, quantised, or packed. Unless it is packed, it is a
 * view, and the data must stay alive for as long as it is used. */
typedef struct halmoe_weights halmoe_weights;

/** How quantised weights are stored. See halmoe::QuantFormat. */
typedef int32_t halmoe_format;
/** The values of #halmoe_format. */
enum {
  HALMOE_FORMAT_Q8_0 = 0,
  HALMOE_FORMAT_Q4_0 = 1,
  HALMOE_FORMAT_MXFP4 = 2,
  HALMOE_FORMAT_Q4_K = 3,
  HALMOE_FORMAT_Q5_K = 4,
  HALMOE_FORMAT_Q6_K = 5,
  HALMOE_FORMAT_Q4_1 = 6,
  HALMOE_FORMAT_Q5_0 = 7,
  HALMOE_FORMAT_Q5_1 = 8,
  HALMOE_FORMAT_Q2_K = 9,
  HALMOE_FORMAT_Q3_K = 10,
  HALMOE_FORMAT_IQ4_NL = 11,
  HALMOE_FORMAT_IQ4_XS = 12,
  HALMOE_FORMAT_FP8 = 13,
  HALMOE_FORMAT_NVFP4 = 14,
  HALMOE_FORMAT_INT4 = 15,
  HALMOE_FORMAT_INT8 = 16,
  HALMOE_FORMAT_IQ3_S = 17,
  HALMOE_FORMAT_IQ3_XXS = 18,
  HALMOE_FORMAT_IQ2_S = 19,
  HALMOE_FORMAT_IQ2_XS = 20,
  HALMOE_FORMAT_IQ2_XXS = 21,
  HALMOE_FORMAT_IQ1_M = 22,
  HALMOE_FORMAT_IQ1_S = 23
};

/** The name of a format, such as "q4_k". */
const char* halmoe_format_name(halmoe_format format);

/** The narrowest type to which activations may be rounded before a product. See
 * halmoe::Precision. */
typedef int32_t halmoe_precision;
/** The values of #halmoe_precision. */
enum {
  /** That of packed weights, or else bfloat16 for a bfloat16 x, or else float32. */
  HALMOE_PRECISION_DEFAULT = 0,
  HALMOE_PRECISION_FLOAT32 = 1,
  HALMOE_PRECISION_BFLOAT16 = 2,
  HALMOE_PRECISION_INT8 = 3
};

/** Views a tensor of floats as weights. The operation that takes them checks their dtype and
 * shape. */
halmoe_status halmoe_weights_from_tensor(const DLTensor* tensor, halmoe_weights** weights);

/** Views GGUF's blocks, given as uint8. They run along the last axis of `shape`, the shape of the
 * values. */
halmoe_status halmoe_weights_from_blocks(const DLTensor* data, halmoe_format format,
                                         const halmoe_dims* shape, halmoe_weights** weights);

/** Views FP8 weights. `values` [..., N, K] are e4m3fn, and `scales` [..., ceil(N / block_rows),
 * ceil(K / block_columns)] floats or e8m0. Both sizes may be 0 where the shapes give 1, a whole
 * axis or a power of two. */
halmoe_status halmoe_weights_from_fp8(const DLTensor* values, const DLTensor* scales,
                                      int64_t block_rows, int64_t block_columns,
                                      halmoe_weights** weights);
/** Views MXFP4 weights. `codes` are [..., N, K/2] or [..., N, K/32, 16], and `scales` e8m0
 * [..., N, K/32]. */
halmoe_status halmoe_weights_from_mxfp4(const DLTensor* codes, const DLTensor* scales,
                                        halmoe_weights** weights);
/** Views NVFP4 weights. `codes` are [..., N, K/2], `scales` e4m3fn [..., N, K/16], and
 * `global_scale` floats [...]. */
halmoe_status halmoe_weights_from_nvfp4(const DLTensor* codes, const DLTensor* scales,
                                        const DLTensor* global_scale, halmoe_weights** weights);
/** Views int4 weights. `codes` are [..., N, K/2], `scales` floats [..., N, K/g], and `zeros` uint8
 * of that shape, or null for zeros of 8. */
halmoe_status halmoe_weights_from_int4(const DLTensor* codes, const DLTensor* scales,
                                       const DLTensor* zeros, halmoe_weights** weights);
/** As halmoe_weights_from_int4(), where the last group may be short: `scales` and `zeros` are
 * [..., N, ceil(K / group_size)]. A `group_size` of 0 is K over the number of groups. */
halmoe_status halmoe_weights_from_int4_groups(const DLTensor* codes, const DLTensor* scales,
                                              const DLTensor* zeros, int64_t group_size,
                                              halmoe_weights** weights);
/** Views int8 weights. `codes` are int8 [..., N, K], `scales` floats
 * [..., N, ceil(K / group_size)], and `zeros` int8 of that shape, or null for zeros of 0. A
 * `group_size` of 0 is K over the number of groups. */
halmoe_status halmoe_weights_from_int8(const DLTensor* codes, const DLTensor* scales,
                                       const DLTensor* zeros, int64_t group_size,
                                       halmoe_weights** weights);

/** Views `count` matrices, one for each expert and each at its own address. They are all floats or
 * all quantised. */
halmoe_status halmoe_weights_from_list(const halmoe_weights* const* matrices, size_t count,
                                       halmoe_weights** weights);

/** The options of halmoe_weights_pack(). */
typedef struct halmoe_pack_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** How far activations may be rounded. It holds for every operation that takes the weights, which
   * may repeat it but not change it. */
  halmoe_precision precision;
  /** Nonzero lets each call take the fastest path for its rows, so that a row's bits may depend on
   * its batch. */
  int32_t batch_dependent;
  /** Where the packed copy lives and runs. By default that is where the weights are. */
  const DLDevice* device;
  /** On CUDA: all experts stay in pinned host memory, and the device holds this many at a time. */
  const int64_t* cache_slots;
} halmoe_pack_options;

/** How often a cache of experts has held the ones that calls picked. See halmoe::CacheCounts. */
typedef struct halmoe_cache_counts {
  int64_t hits;   /**< Experts that were on the device. */
  int64_t misses; /**< Experts that were read from the host. */
} halmoe_cache_counts;

/** Copies `w` [N, K] or [E, N, K] into the kernels' layout. See halmoe::PackedWeights. */
halmoe_status halmoe_weights_pack(halmoe_context* context, const halmoe_weights* w,
                                  const halmoe_pack_options* options, halmoe_weights** packed);

/** Frees a handle of weights, but never the data that it views. */
void halmoe_weights_destroy(halmoe_weights* weights);

/** Gives the shape of the values. A list counts its matrices as the first axis. */
halmoe_status halmoe_weights_shape(const halmoe_weights* weights, halmoe_dims* shape);
/** The memory that packed weights take on their device, or 0 if they are not packed. */
size_t halmoe_weights_packed_bytes(const halmoe_weights* weights);
/** The precision that the weights were packed with, or 0 if they have none or are not packed. */
halmoe_precision halmoe_weights_precision(const halmoe_weights* weights);
/** 1 if the weights are packed so that a row's bits do not depend on its batch, and else 0. */
int32_t halmoe_weights_batch_invariant(const halmoe_weights* weights);
/** Gives the device that the weights are on. */
halmoe_status halmoe_weights_device(const halmoe_weights* weights, DLDevice* device);
/** How many experts the device holds at a time, or -1 if the weights are not paged. */
int64_t halmoe_weights_cache_slots(const halmoe_weights* weights);
/** Gives the counts since packing, or zeros without a cache. It waits for the context's stream. */
halmoe_status halmoe_weights_cache_counts(halmoe_context* context, const halmoe_weights* weights,
                                          halmoe_cache_counts* counts);

/** How packed weights unpack into codes and scales. See halmoe::UnpackedLayout. */
typedef struct halmoe_unpacked_layout {
  /** The columns of a row that share a scale, or 0 if the weights unpack only as floats. */
  int64_t group_size;
  halmoe_format format;  /**< FP8, MXFP4, NVFP4, int4 or int8. */
  DLDataType scale_type; /**< uint8 stands for the bits of MXFP4's and NVFP4's scales. */
  int64_t has_zeros;     /**< 1 if there are zero points, and else 0. */
} halmoe_unpacked_layout;

/** Gives the layout that halmoe_weights_unpack_planes() writes. */
halmoe_status halmoe_weights_unpacked_layout(const halmoe_weights* packed,
                                             halmoe_unpacked_layout* layout);
/** Writes the values of packed weights into `out`, which has their shape and is on the host. They
 * are exact in float32, and in the dtype of floats that were packed. For weights on a device, it
 * waits for the context's stream. */
halmoe_status halmoe_weights_unpack(halmoe_context* context, const halmoe_weights* packed,
                                    const DLTensor* out);
/** The same as codes and scales. See halmoe::UnpackedPlanes. `zeros` is null unless the layout has
 * them, and `global_scale` is null but for NVFP4. */
halmoe_status halmoe_weights_unpack_planes(halmoe_context* context, const halmoe_weights* packed,
                                           const DLTensor* codes, const DLTensor* scales,
                                           const DLTensor* zeros, const DLTensor* global_scale);

/** Gives `shape` with its last axis counted in bytes of `format`. */
halmoe_status halmoe_quantized_shape(const halmoe_dims* shape, halmoe_format format,
                                     halmoe_dims* in_bytes);
/** Gives the shape of the float32 scales that halmoe_quantize() writes apart, for fp8. */
halmoe_status halmoe_quantized_scales_shape(const halmoe_dims* shape, halmoe_format format,
                                            halmoe_dims* of_scales);
/** Rounds `w` to `format`, as halmoe::quantize does. `out` is uint8, of the shape that
 * halmoe_quantized_shape() gives. `scales` is null for a format whose blocks hold them. */
halmoe_status halmoe_quantize(halmoe_context* context, const DLTensor* w, halmoe_format format,
                              const DLTensor* out, const DLTensor* scales);
/** Writes the exact values of `w` into `out`, as float32. `w` is quantised, and neither packed nor
 * a list. */
halmoe_status halmoe_dequantize(halmoe_context* context, const halmoe_weights* w,
                                const DLTensor* out);

/** @} */

/** @name The router
 * @{ */

/** How a token's logits become its experts' scores: a softmax over all, or a sigmoid of each. */
typedef int32_t halmoe_scoring;
/** The values of #halmoe_scoring. */
enum { HALMOE_SCORING_SOFTMAX = 0, HALMOE_SCORING_SIGMOID = 1 };

/** What ranks a group of experts: the sum of its two best biased scores, or its best one. */
typedef int32_t halmoe_group_ranking;
/** The values of #halmoe_group_ranking. */
enum { HALMOE_GROUP_RANKING_TOP2_SUM = 0, HALMOE_GROUP_RANKING_MAX = 1 };

/** The options of halmoe_route() and halmoe_route_backward(). */
typedef struct halmoe_route_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** How logits become scores. */
  halmoe_scoring scoring;
  /** What ranks each of the `groups`. */
  halmoe_group_ranking group_ranking;
  /** A bias for each expert, [E]. It joins the scores for picking, but not for the weights. */
  const DLTensor* bias;
  /** Divides the experts into this many equal runs, of which `top_groups` are eligible. */
  int64_t groups;
  /** How many of the `groups`, best first, a token may pick its experts from. */
  int64_t top_groups;
  /** Multiplies the weights. Where 0 is a value of an option, as here, the option is a pointer. */
  const float* scale;
  /** Nonzero divides a token's weights by their sum. */
  int32_t renormalize;
  /** Must be 0. It fills what would be padding, which a later release may use. */
  int32_t reserved;
} halmoe_route_options;

/** Picks the `top_k` best experts for each row of `logits` [T, E], best first. It writes int32
 * `expert_ids` and float32 `weights`, both [T, top_k]. See halmoe::route. */
halmoe_status halmoe_route(halmoe_context* context, const DLTensor* logits, int64_t top_k,
                           const DLTensor* expert_ids, const DLTensor* weights,
                           const halmoe_route_options* options);
/** Gives [T, top_k], the shape of both results of halmoe_route(). */
halmoe_status halmoe_route_shape(const DLTensor* logits, int64_t top_k, halmoe_dims* shape);
/** Writes the gradient of `logits` into `out`, from `grad` [T, k], that of the weights. See
 * halmoe::route_backward. */
halmoe_status halmoe_route_backward(halmoe_context* context, const DLTensor* logits,
                                    const DLTensor* expert_ids, const DLTensor* grad,
                                    const DLTensor* out, const halmoe_route_options* options);

/** @} */

/** @name Plans, gather and scatter
 * @{ */

/** Assignments sorted by expert. */
typedef struct halmoe_plan halmoe_plan;

/** The options of halmoe_plan_create(). */
typedef struct halmoe_plan_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** Rounds each expert's rows up to a multiple of this. */
  int64_t pad_to;
  /** Gives each expert exactly this many rows, and drops its later assignments. */
  const int64_t* capacity;
} halmoe_plan_options;

/** Sorts `expert_ids` ([T, k], or flat) by expert, stably. Id -1 means no expert. */
halmoe_status halmoe_plan_create(halmoe_context* context, const DLTensor* expert_ids,
                                 int64_t num_experts, const halmoe_plan_options* options,
                                 halmoe_plan** plan);
/** Frees a plan, and the tensors that it has given out. */
void halmoe_plan_destroy(halmoe_plan* plan);

/** int32 [R]: each routed row's assignment, or -1 for padding. The plan owns it. Do not write
 * it. */
const DLTensor* halmoe_plan_indices(const halmoe_plan* plan);
/** int32 [E]: each expert's assignments, before any drop. The plan owns it. Do not write it. */
const DLTensor* halmoe_plan_counts(const halmoe_plan* plan);
/** int32 [E]: the end of each expert's rows, with padding. The plan owns it. Do not write it. */
const DLTensor* halmoe_plan_offsets(const halmoe_plan* plan);

/** T, the number of tokens. */
int64_t halmoe_plan_num_tokens(const halmoe_plan* plan);
/** k, the experts of each token. It is 1 for a plan of flat ids. */
int64_t halmoe_plan_top_k(const halmoe_plan* plan);
/** E, the number of experts. */
int64_t halmoe_plan_num_experts(const halmoe_plan* plan);
/** R, the number of routed rows, padding included. */
int64_t halmoe_plan_num_rows(const halmoe_plan* plan);

/** Which assignment each routed row holds. It has either a plan or indices. */
typedef struct halmoe_routing {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The plan, or null where `indices` is given. */
  const halmoe_plan* plan;
  /** A permutation of [0, T * top_k); or with `num_tokens`, as a plan's indices are. */
  const DLTensor* indices;
  /** k, the experts of each token. A plan needs it only if it was made from flat ids. */
  int64_t top_k;
  /** T. With it, -1 in `indices` marks a padding row, and an assignment may have no row. */
  const int64_t* num_tokens;
} halmoe_routing;

/** The options of halmoe_gather() and halmoe_scatter(). */
typedef struct halmoe_routing_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** A factor for each assignment, [L] or [T, k]. It is never indexed by routed row. */
  const DLTensor* weights;
} halmoe_routing_options;

/** Copies tokens `x` [T, D] into routed order, `out` [R, D]. See halmoe::gather. */
halmoe_status halmoe_gather(halmoe_context* context, const DLTensor* x,
                            const halmoe_routing* routing, const DLTensor* out,
                            const halmoe_routing_options* options);
/** Gives the shape of `out` in halmoe_gather(). */
halmoe_status halmoe_gather_shape(const DLTensor* x, const halmoe_routing* routing,
                                  halmoe_dims* shape);

/** Sums `routed` [R, D] back into token order, `out` [T, D]. See halmoe::scatter. */
halmoe_status halmoe_scatter(halmoe_context* context, const DLTensor* routed,
                             const halmoe_routing* routing, const DLTensor* out,
                             const halmoe_routing_options* options);
/** Gives the shape of `out` in halmoe_scatter(). */
halmoe_status halmoe_scatter_shape(const DLTensor* routed, const halmoe_routing* routing,
                                   halmoe_dims* shape);

/** Writes the gradient of scatter's weights, as float32 [L], from `grad` [T, D]. See
 * halmoe::scatter_wgrad. */
halmoe_status halmoe_scatter_wgrad(halmoe_context* context, const DLTensor* routed,
                                   const DLTensor* grad, const halmoe_routing* routing,
                                   const DLTensor* out);
/** Gives the shape of `out` in halmoe_scatter_wgrad(). */
halmoe_status halmoe_scatter_wgrad_shape(const halmoe_routing* routing, halmoe_dims* shape);

/** @} */

/** @name Matmuls
 * @{ */

/** Which matrices halmoe_gather_mm() takes from its operands. */
typedef struct halmoe_gather_mm_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The matrices to take from `lhs`, in a tensor of any rank. Null uses `lhs` as it is. */
  const DLTensor* lhs_indices;
  /** The matrices to take from `rhs`, in a tensor of any rank. Null uses `rhs` as it is. */
  const DLTensor* rhs_indices;
  /** The axis that indices select along. */
  int32_t num_batch_axes;
  /** Nonzero lets an index count through all of its operand's batch axes, as in MLX. */
  int32_t flat_indices;
} halmoe_gather_mm_options;

/** Writes matmul(take(lhs, lhs_indices), take(rhs, rhs_indices)). See halmoe::gather_mm. */
halmoe_status halmoe_gather_mm(halmoe_context* context, const DLTensor* lhs, const DLTensor* rhs,
                               const DLTensor* out, const halmoe_gather_mm_options* options);
/** Gives the shape of `out` in halmoe_gather_mm(). */
halmoe_status halmoe_gather_mm_shape(const DLTensor* lhs, const DLTensor* rhs,
                                     const halmoe_gather_mm_options* options, halmoe_dims* shape);

/** Multiplies group e of the rows of `x` [R, K] by w[e] of floats `w` [E, K, N], into `out` [R, N].
 * `offsets` [E] holds the groups' ends. See halmoe::grouped_mm. */
halmoe_status halmoe_grouped_mm(halmoe_context* context, const DLTensor* x, const halmoe_weights* w,
                                const DLTensor* offsets, const DLTensor* out);
/** Gives the shape of `out` in halmoe_grouped_mm(). */
halmoe_status halmoe_grouped_mm_shape(const DLTensor* x, const halmoe_weights* w,
                                      halmoe_dims* shape);

/** Writes the gradient of grouped_mm's `w`, from `grad` [R, N]. See halmoe::grouped_mm_wgrad. */
halmoe_status halmoe_grouped_mm_wgrad(halmoe_context* context, const DLTensor* x,
                                      const DLTensor* grad, const DLTensor* offsets,
                                      const DLTensor* out);
/** Gives the shape of `out` in halmoe_grouped_mm_wgrad(). */
halmoe_status halmoe_grouped_mm_wgrad_shape(const DLTensor* x, const DLTensor* grad,
                                            const DLTensor* offsets, halmoe_dims* shape);

/** The options of halmoe_linear() and halmoe_linear_backward(). */
typedef struct halmoe_linear_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The experts of each token, [T, k], where T may be several axes. Id -1 gives a row of zeros. */
  const DLTensor* expert_ids;
  /** Added to the product: [N], or with ids [E, N]. */
  const DLTensor* bias;
  /** How far activations may be rounded. */
  halmoe_precision precision;
  /** Must be 0. It fills what would be padding, which a later release may use. */
  int32_t reserved;
} halmoe_linear_options;

/** Multiplies `x` [..., K] by the transpose of `w` [N, K], into [..., N]. With ids, `x` is [T, K]
 * or [T, k, K], `w` [E, N, K] and `out` [T, k, N]. See halmoe::linear. */
halmoe_status halmoe_linear(halmoe_context* context, const DLTensor* x, const halmoe_weights* w,
                            const DLTensor* out, const halmoe_linear_options* options);
/** Gives the shape of `out` in halmoe_linear(). */
halmoe_status halmoe_linear_shape(const DLTensor* x, const halmoe_weights* w,
                                  const halmoe_linear_options* options, halmoe_dims* shape);

/** Where halmoe_linear_backward() writes each gradient. One that is null is not computed. */
typedef struct halmoe_linear_gradients {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  const DLTensor* x;    /**< Receives the gradient of `x`. */
  const DLTensor* w;    /**< Receives the gradient of `w`. */
  const DLTensor* bias; /**< Receives the gradient of `bias`. */
} halmoe_linear_gradients;

/** The backward pass of halmoe_linear(), where `grad` is the gradient of its result. */
halmoe_status halmoe_linear_backward(halmoe_context* context, const DLTensor* x,
                                     const halmoe_weights* w, const DLTensor* grad,
                                     const halmoe_linear_gradients* out,
                                     const halmoe_linear_options* options);

/** @} */

/** @name The layer
 * @{ */

/** How the rows of `gate_up` divide into gate and up. See halmoe::Gating. */
typedef int32_t halmoe_gating;
/** The values of #halmoe_gating. */
enum { HALMOE_GATING_CONCAT = 0, HALMOE_GATING_INTERLEAVED = 1, HALMOE_GATING_NONE = 2 };

/** The function between an expert's two matmuls. See halmoe::Activation. */
typedef int32_t halmoe_activation;
/** The values of #halmoe_activation. */
enum {
  HALMOE_ACTIVATION_SILU = 0,
  HALMOE_ACTIVATION_GELU = 1,
  HALMOE_ACTIVATION_GELU_TANH = 2,
  HALMOE_ACTIVATION_RELU = 3,
  HALMOE_ACTIVATION_RELU2 = 4,
  HALMOE_ACTIVATION_GPT_OSS = 5
};

/** The options that belong to a layer, whatever the batch. */
typedef struct halmoe_experts_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The up projection, [E, H, D]. With it, `gate_up` is the gate alone. */
  const halmoe_weights* up;
  /** The bias of `gate_up`: [E, 2H] in the order that `gating` gives, or [E, H] without a gate. */
  const DLTensor* gate_up_bias;
  /** The bias of `down`, [E, D]. */
  const DLTensor* down_bias;
  /** How the rows of `gate_up` divide into gate and up. */
  halmoe_gating gating;
  /** The function between the two matmuls. */
  halmoe_activation activation;
  /** The factor inside the sigmoid of gpt_oss, and for that alone. It is 1.702 unless given. */
  const float* alpha;
  /** Cuts gate to at most this, and up to within +-this. For gpt_oss it is 7 unless given. */
  const float* limit;
  /** How far activations may be rounded. */
  halmoe_precision precision;
  /** Must be 0. For what it did, set `precision` to int8, and `batch_dependent`. */
  int32_t int8_activations;
  /** As in halmoe_pack_options. Only halmoe_experts_create() reads this and the next two. */
  const DLDevice* device;
  /** As in halmoe_pack_options. */
  const int64_t* cache_slots;
  /** As in halmoe_pack_options. */
  int32_t batch_dependent;
  /** Must be 0. It fills what would be padding, which a later release may use. */
  int32_t reserved;
} halmoe_experts_options;

/** The options that belong to one batch. */
typedef struct halmoe_forward_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** [T, D], such as a shared expert's output. It joins the sum before that is rounded. */
  const DLTensor* addend;
  /** Receives what the backward pass needs: [T * k, 2H], or [T * k, H] without a gate. */
  const DLTensor* pre_activations;
} halmoe_forward_options;

/** Where the layer's backward pass writes each gradient. One that is null is not computed. */
typedef struct halmoe_moe_gradients {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  const DLTensor* x;            /**< Receives the gradient of `x`. */
  const DLTensor* weights;      /**< Receives the gradient of `weights`. */
  const DLTensor* gate_up;      /**< Receives the gradient of `gate_up`. */
  const DLTensor* down;         /**< Receives the gradient of `down`. */
  const DLTensor* up;           /**< Receives the gradient of `up`. */
  const DLTensor* gate_up_bias; /**< Receives the gradient of `gate_up_bias`. */
  const DLTensor* down_bias;    /**< Receives the gradient of `down_bias`. */
} halmoe_moe_gradients;

/** Runs the expert layer, whose formula is in layer.h, and reads its weights in place. `x` and
 * `out` are [T, D], `expert_ids` and `weights` [T, k], `gate_up` [E, 2H, D] and `down`
 * [E, D, H]. */
halmoe_status halmoe_moe(halmoe_context* context, const DLTensor* x, const DLTensor* expert_ids,
                         const DLTensor* weights, const halmoe_weights* gate_up,
                         const halmoe_weights* down, const DLTensor* out,
                         const halmoe_experts_options* options,
                         const halmoe_forward_options* forward_options);
/** The backward pass of halmoe_moe(). `pre_activations` is what that call wrote for the same
 * arguments, and `grad` [T, D] is the gradient of its result. */
halmoe_status halmoe_moe_backward(halmoe_context* context, const DLTensor* x,
                                  const DLTensor* expert_ids, const DLTensor* weights,
                                  const halmoe_weights* gate_up, const halmoe_weights* down,
                                  const DLTensor* pre_activations, const DLTensor* grad,
                                  const halmoe_moe_gradients* out,
                                  const halmoe_experts_options* options);

/** The layer on packed weights. It shares those that are packed already, and copies the rest. */
typedef struct halmoe_experts halmoe_experts;

/** Makes the layer from `gate_up` [E, 2H, D] and `down` [E, D, H]. See halmoe::Experts. */
halmoe_status halmoe_experts_create(halmoe_context* context, const halmoe_weights* gate_up,
                                    const halmoe_weights* down,
                                    const halmoe_experts_options* options,
                                    halmoe_experts** experts);
/** Frees a layer. Packed weights that another handle shares stay alive. */
void halmoe_experts_destroy(halmoe_experts* experts);

/** Runs the layer on a batch, with the tensors of halmoe_moe(). */
halmoe_status halmoe_experts_forward(halmoe_context* context, const halmoe_experts* experts,
                                     const DLTensor* x, const DLTensor* expert_ids,
                                     const DLTensor* weights, const DLTensor* out,
                                     const halmoe_forward_options* options);
/** The backward pass of halmoe_experts_forward(). The layer is frozen, so `out` may hold only `x`
 * and `weights`. */
halmoe_status halmoe_experts_backward(halmoe_context* context, const halmoe_experts* experts,
                                      const DLTensor* x, const DLTensor* expert_ids,
                                      const DLTensor* weights, const DLTensor* pre_activations,
                                      const DLTensor* grad, const halmoe_moe_gradients* out);

/** E, the number of experts. */
int64_t halmoe_experts_num_experts(const halmoe_experts* experts);
/** D, the width of a token. */
int64_t halmoe_experts_model_width(const halmoe_experts* experts);
/** H, the width between an expert's two matmuls. */
int64_t halmoe_experts_expert_width(const halmoe_experts* experts);
/** 1 if a token's bits do not depend on its batch, and else 0. */
int32_t halmoe_experts_batch_invariant(const halmoe_experts* experts);
/** Gives the device that the layer runs on. */
halmoe_status halmoe_experts_device(const halmoe_experts* experts, DLDevice* device);
/** How many experts the device holds at a time, or -1 if they are not paged. */
int64_t halmoe_experts_cache_slots(const halmoe_experts* experts);
/** Gives the counts since packing, or zeros without a cache. It waits for the context's stream. */
halmoe_status halmoe_experts_cache_counts(halmoe_context* context, const halmoe_experts* experts,
                                          halmoe_cache_counts* counts);
/** The memory that the packed weights and biases take on their device, shared or not. */
size_t halmoe_experts_nbytes(const halmoe_experts* experts);

/** @} */

/** @name StableHLO's scatter and gather
 * @{ */

/** How an update combines with the element that it lands on. See halmoe::ReduceMode. */
typedef int32_t halmoe_reduce_mode;
/** The values of #halmoe_reduce_mode. */
enum {
  HALMOE_REDUCE_MODE_REPLACE = 0,
  HALMOE_REDUCE_MODE_SUM = 1,
  HALMOE_REDUCE_MODE_PROD = 2,
  HALMOE_REDUCE_MODE_MIN = 3,
  HALMOE_REDUCE_MODE_MAX = 4
};

/** What becomes of a window that does not fit whole. See halmoe::OutOfBounds. */
typedef int32_t halmoe_out_of_bounds;
/** The values of #halmoe_out_of_bounds. */
enum {
  HALMOE_OUT_OF_BOUNDS_DEFAULT = 0, /**< Scatter drops, and gather clips. */
  HALMOE_OUT_OF_BOUNDS_DROP = 1,
  HALMOE_OUT_OF_BOUNDS_DROP_ELEMENTS = 2,
  HALMOE_OUT_OF_BOUNDS_CLIP = 3,
  HALMOE_OUT_OF_BOUNDS_ERROR = 4
};

/** The dimension numbers and options of halmoe_xla_scatter(). See halmoe::XlaScatterOptions. */
typedef struct halmoe_xla_scatter_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The axes of `src` that lie within a window. Its other axes follow those of `index`. */
  halmoe_dims update_window_dims;
  /** The axes of `dst`, of window size 1, that `src` leaves out. */
  halmoe_dims inserted_window_dims;
  /** The axis of `dst` that each entry of an index vector addresses. The others start at 0. */
  halmoe_dims scattered_dims_to_operand_dims;
  /** The axes of `dst` that are paired with axes of `index`. */
  halmoe_dims input_batching_dims;
  /** The axes of `index` that are paired with `input_batching_dims`. */
  halmoe_dims scatter_indices_batching_dims;
  /** The axis of `index` that holds the index vectors: the last, unless given. */
  const int64_t* index_vector_dim;
  /** A hint that the index vectors are sorted. It never changes a result, even if it is wrong. */
  int32_t indices_are_sorted;
  /** A hint that no element is updated twice. It never changes a result, even if it is wrong. */
  int32_t unique_indices;
  /** How an update combines with the element that it lands on. */
  halmoe_reduce_mode reduce_mode;
  /** What becomes of a window that does not fit within `dst`. */
  halmoe_out_of_bounds out_of_bounds;
} halmoe_xla_scatter_options;

/** Writes `dst` with the windows of `src` combined into it. `out` has the shape of `dst`, and may
 * be `dst` itself. See halmoe::xla_scatter. */
halmoe_status halmoe_xla_scatter(halmoe_context* context, const DLTensor* dst,
                                 const DLTensor* index, const DLTensor* src, const DLTensor* out,
                                 const halmoe_xla_scatter_options* options);

/** The dimension numbers and options of halmoe_xla_gather(). See halmoe::XlaGatherOptions. */
typedef struct halmoe_xla_gather_options {
  /** Set it to the `sizeof` of this struct. */
  size_t struct_size;
  /** The size of a slice along each axis of `src`. */
  halmoe_dims slice_sizes;
  /** The axes of `out` that lie within a slice. Its other axes follow those of `index`. */
  halmoe_dims offset_dims;
  /** The axes of `src`, of slice size 1, that `out` leaves out. */
  halmoe_dims collapsed_slice_dims;
  /** The axis of `src` that each entry of an index vector addresses. The others start at 0. */
  halmoe_dims start_index_map;
  /** The axes of `src` that are paired with axes of `index`. */
  halmoe_dims operand_batching_dims;
  /** The axes of `index` that are paired with `operand_batching_dims`. */
  halmoe_dims start_indices_batching_dims;
  /** The axis of `index` that holds the index vectors: the last, unless given. */
  const int64_t* index_vector_dim;
  /** A hint that the index vectors are sorted. It never changes a result, even if it is wrong. */
  int32_t indices_are_sorted;
  /** What becomes of a slice that does not fit within `src`. It may not be dropped. */
  halmoe_out_of_bounds out_of_bounds;
} halmoe_xla_gather_options;

/** Copies one slice of `src` into `out` for each index vector in `index`. */
halmoe_status halmoe_xla_gather(halmoe_context* context, const DLTensor* src, const DLTensor* index,
                                const DLTensor* out, const halmoe_xla_gather_options* options);
/** Gives the shape of `out` in halmoe_xla_gather(). */
halmoe_status halmoe_xla_gather_shape(const DLTensor* src, const DLTensor* index,
                                      const halmoe_xla_gather_options* options, halmoe_dims* shape);

/** @} */

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* HALMOE_C_API_H */
