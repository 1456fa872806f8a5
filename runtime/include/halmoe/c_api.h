/* halmoe in C99. Each function is the C++ one of the same name, whose header has the details.
 *
 * - A function that returns a halmoe_status has written no output unless that is HALMOE_OK, and
 *   halmoe_last_error() then says why.
 * - A tensor is a view. A call copies its shape and strides, and never takes over its data.
 * - An option struct starts with its own size, and zero is the default of every other field. A null
 *   pointer to one means all defaults.
 * - A handle that a call gives out belongs to the caller, and is null after a failure. Handles may
 *   be destroyed in any order, and destroying null does nothing.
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

/* ---- Errors, and the library ---------------------------------------------------------------- */

/* Enumerations travel as int32_t, whose size does not depend on the compiler. */
typedef int32_t halmoe_status;
enum {
  HALMOE_OK = 0,
  HALMOE_ERROR_VALUE = 1,   /* A shape, an option, or a null pointer. */
  HALMOE_ERROR_TYPE = 2,    /* A dtype. */
  HALMOE_ERROR_INDEX = 3,   /* The value of an index. */
  HALMOE_ERROR_MEMORY = 4,  /* An allocation failed. */
  HALMOE_ERROR_DEVICE = 5,  /* The CUDA driver failed. The output may be partly written. */
  HALMOE_ERROR_INTERNAL = 6 /* A callback threw, or halmoe has a bug. Likewise. */
};

/* The message of the calling thread's last failure, or "". It is valid until its next failure. */
const char* halmoe_last_error(void);

/* "major.minor.patch". */
const char* halmoe_version(void);

#define HALMOE_MAX_RANK 16

/* Sizes, or the numbers of axes. */
typedef struct halmoe_dims {
  int64_t size;
  int64_t values[HALMOE_MAX_RANK];
} halmoe_dims;

/* ---- Contexts ------------------------------------------------------------------------------- */

typedef struct halmoe_context halmoe_context;

typedef int32_t halmoe_isa;
enum {
  HALMOE_ISA_DEFAULT = 0,
  HALMOE_ISA_BASELINE = 1,
  HALMOE_ISA_AVX2 = 2,
  HALMOE_ISA_AVX512 = 3,
  HALMOE_ISA_NEON = 4,
  HALMOE_ISA_AVX512_BF16 = 5,
  HALMOE_ISA_AMX = 6,
  HALMOE_ISA_AVX512_VNNI = 7,
  HALMOE_ISA_NEON_DOT = 8
};

/* Such as "avx2". */
const char* halmoe_isa_name(halmoe_isa isa);
/* 1 if this build holds it and this machine runs it, and else 0. */
int32_t halmoe_isa_is_available(halmoe_isa isa);

/* Calls task(closure, 0) to task(closure, count - 1), in any order and on any threads, and returns
 * when all have returned. Tasks never wait for each other, and halmoe never nests these calls. */
typedef void (*halmoe_parallel_for)(void* user, int32_t count,
                                    void (*task)(void* closure, int32_t index), void* closure);

/* Give both functions or neither. `user` must outlive the context, and each plan, packed weights
 * and experts that it makes, whose memory goes back on the thread that destroys them. */
typedef struct halmoe_allocator {
  /* Returns null if there is no memory. */
  void* (*allocate)(void* user, size_t bytes, size_t alignment);
  void (*deallocate)(void* user, void* memory, size_t bytes);
  void* user;
} halmoe_allocator;

typedef int32_t halmoe_check;
enum { HALMOE_CHECK_DEFAULT = 0, HALMOE_CHECK_OFF = 1, HALMOE_CHECK_ON = 2 };

typedef struct halmoe_context_options {
  size_t struct_size;
  /* 0 takes the variable HALMOE_NUM_THREADS, or else the CPUs that this process may use. */
  int64_t num_threads;
  /* The host's threads. With it, halmoe starts none and asks for up to num_threads tasks. */
  halmoe_parallel_for parallel_for;
  void* parallel_for_user;
  /* For workspace, plans and packed weights. */
  halmoe_allocator allocator;
  /* The best instruction set to use. By default the variable HALMOE_ISA, or the best there is. */
  halmoe_isa max_isa;
  /* Whether to check index values on a device. By default the variable HALMOE_CHECK, or off. */
  halmoe_check check;
  /* The cudaStream_t that operations on device tensors join. */
  void* cuda_stream;
  /* Device memory. It must reuse blocks in stream order. */
  halmoe_allocator cuda_allocator;
} halmoe_context_options;

halmoe_status halmoe_context_create(const halmoe_context_options* options,
                                    halmoe_context** context);
void halmoe_context_destroy(halmoe_context* context);

/* A getter gives 0, or null, for a null handle. */
int64_t halmoe_context_num_threads(const halmoe_context* context);
halmoe_isa halmoe_context_isa(const halmoe_context* context);
size_t halmoe_context_workspace_bytes(const halmoe_context* context);

halmoe_status halmoe_context_release_workspace(halmoe_context* context);
halmoe_status halmoe_context_set_cuda_stream(halmoe_context* context, void* stream);

/* ---- Weights -------------------------------------------------------------------------------- */

/* One matrix, or one for each expert: floats, quantised, or packed. Unless it is packed, it is a
 * view, and the data must stay alive for as long as it is used. */
typedef struct halmoe_weights halmoe_weights;

typedef int32_t halmoe_format;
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
  HALMOE_FORMAT_INT4 = 15
};

/* Such as "q4_k". */
const char* halmoe_format_name(halmoe_format format);

/* The narrowest type to which activations may be rounded before a product. */
typedef int32_t halmoe_precision;
enum {
  /* That of packed weights, or else bfloat16 for a bfloat16 x, or else float32. */
  HALMOE_PRECISION_DEFAULT = 0,
  HALMOE_PRECISION_FLOAT32 = 1,
  HALMOE_PRECISION_BFLOAT16 = 2,
  HALMOE_PRECISION_INT8 = 3
};

/* Floats. The operation that takes them checks their dtype and shape. */
halmoe_status halmoe_weights_from_tensor(const DLTensor* tensor, halmoe_weights** weights);

/* GGUF's blocks, as uint8. They run along the last axis of `shape`, the shape of the values. */
halmoe_status halmoe_weights_from_blocks(const DLTensor* data, halmoe_format format,
                                         const halmoe_dims* shape, halmoe_weights** weights);

/* The formats whose scales lie apart. An 8-bit float has DLPack's type for it, or is uint8 bits.
 * Of two 4-bit codes, the low one is the even column. */

/* `values` [..., N, K] are e4m3fn, and `scales` [..., ceil(N / block_rows), ceil(K /
 * block_columns)] floats or e8m0. Both sizes may be 0 where the shapes give 1, a whole axis or a
 * power of two. */
halmoe_status halmoe_weights_from_fp8(const DLTensor* values, const DLTensor* scales,
                                      int64_t block_rows, int64_t block_columns,
                                      halmoe_weights** weights);
/* `codes` are [..., N, K/2] or [..., N, K/32, 16], and `scales` e8m0 [..., N, K/32]. */
halmoe_status halmoe_weights_from_mxfp4(const DLTensor* codes, const DLTensor* scales,
                                        halmoe_weights** weights);
/* `codes` are [..., N, K/2], `scales` e4m3fn [..., N, K/16], and `global_scale` floats [...]. */
halmoe_status halmoe_weights_from_nvfp4(const DLTensor* codes, const DLTensor* scales,
                                        const DLTensor* global_scale, halmoe_weights** weights);
/* `codes` are [..., N, K/2], `scales` floats [..., N, K/g], and `zeros` uint8 of that shape, or
 * null for zeros of 8. */
halmoe_status halmoe_weights_from_int4(const DLTensor* codes, const DLTensor* scales,
                                       const DLTensor* zeros, halmoe_weights** weights);

/* A matrix for each expert, each at its own address. They are all floats or all quantised. */
halmoe_status halmoe_weights_from_list(const halmoe_weights* const* matrices, size_t count,
                                       halmoe_weights** weights);

typedef struct halmoe_pack_options {
  size_t struct_size;
  /* Holds for every operation that takes the weights, which may repeat it but not change it. */
  halmoe_precision precision;
  int32_t reserved; /* Must be 0. It fills what would be padding, which a later release may use. */
} halmoe_pack_options;

/* C++'s PackedWeights: a copy of `w` [N, K] or [E, N, K] in the kernels' layout. */
halmoe_status halmoe_weights_pack(halmoe_context* context, const halmoe_weights* w,
                                  const halmoe_pack_options* options, halmoe_weights** packed);

void halmoe_weights_destroy(halmoe_weights* weights);

/* That of the values. A list counts its matrices as the first axis. */
halmoe_status halmoe_weights_shape(const halmoe_weights* weights, halmoe_dims* shape);
/* These two are 0 unless the weights are packed. */
size_t halmoe_weights_packed_bytes(const halmoe_weights* weights);
halmoe_precision halmoe_weights_precision(const halmoe_weights* weights);

/* `shape`, with its last axis counted in bytes. */
halmoe_status halmoe_quantized_shape(const halmoe_dims* shape, halmoe_format format,
                                     halmoe_dims* in_bytes);
/* That of the float32 scales which are written apart, for fp8. */
halmoe_status halmoe_quantized_scales_shape(const halmoe_dims* shape, halmoe_format format,
                                            halmoe_dims* of_scales);
/* `out` is uint8, of halmoe_quantized_shape. `scales` is null for a format whose blocks hold them.
 */
halmoe_status halmoe_quantize(halmoe_context* context, const DLTensor* w, halmoe_format format,
                              const DLTensor* out, const DLTensor* scales);
/* `w` is quantised, and neither packed nor a list. `out` is float32, of its shape. */
halmoe_status halmoe_dequantize(halmoe_context* context, const halmoe_weights* w,
                                const DLTensor* out);

/* ---- The router ----------------------------------------------------------------------------- */

typedef int32_t halmoe_scoring;
enum { HALMOE_SCORING_SOFTMAX = 0, HALMOE_SCORING_SIGMOID = 1 };

typedef int32_t halmoe_group_ranking;
enum { HALMOE_GROUP_RANKING_TOP2_SUM = 0, HALMOE_GROUP_RANKING_MAX = 1 };

typedef struct halmoe_route_options {
  size_t struct_size;
  halmoe_scoring scoring;
  halmoe_group_ranking group_ranking;
  /* [E]. Joins the scores for picking, but not for the weights. */
  const DLTensor* bias;
  /* Experts form `groups` equal runs, and only the `top_groups` best are eligible. */
  int64_t groups;
  int64_t top_groups;
  /* Multiplies the weights. Where 0 is a value of an option, as here, the option is a pointer. */
  const float* scale;
  /* Nonzero divides a token's weights by their sum. */
  int32_t renormalize;
  int32_t reserved;
} halmoe_route_options;

/* From `logits` [T, E], into int32 `expert_ids` and float32 `weights`, both [T, top_k]. */
halmoe_status halmoe_route(halmoe_context* context, const DLTensor* logits, int64_t top_k,
                           const DLTensor* expert_ids, const DLTensor* weights,
                           const halmoe_route_options* options);
halmoe_status halmoe_route_shape(const DLTensor* logits, int64_t top_k, halmoe_dims* shape);
/* The gradient of `logits`, from `grad` [T, k], that of the weights. */
halmoe_status halmoe_route_backward(halmoe_context* context, const DLTensor* logits,
                                    const DLTensor* expert_ids, const DLTensor* grad,
                                    const DLTensor* out, const halmoe_route_options* options);

/* ---- Plans, gather and scatter -------------------------------------------------------------- */

/* Assignments sorted by expert. */
typedef struct halmoe_plan halmoe_plan;

typedef struct halmoe_plan_options {
  size_t struct_size;
  /* Rounds each expert's rows up to a multiple of this. */
  int64_t pad_to;
  /* Gives each expert exactly this many rows, and drops its later assignments. */
  const int64_t* capacity;
} halmoe_plan_options;

/* `expert_ids` are [T, k], or flat. Id -1 means no expert. */
halmoe_status halmoe_plan_create(halmoe_context* context, const DLTensor* expert_ids,
                                 int64_t num_experts, const halmoe_plan_options* options,
                                 halmoe_plan** plan);
void halmoe_plan_destroy(halmoe_plan* plan);

/* int32 [R], [E] and [E]. They live as long as the plan, and must not be written. */
const DLTensor* halmoe_plan_indices(const halmoe_plan* plan);
const DLTensor* halmoe_plan_counts(const halmoe_plan* plan);
const DLTensor* halmoe_plan_offsets(const halmoe_plan* plan);

int64_t halmoe_plan_num_tokens(const halmoe_plan* plan);
int64_t halmoe_plan_top_k(const halmoe_plan* plan);
int64_t halmoe_plan_num_experts(const halmoe_plan* plan);
int64_t halmoe_plan_num_rows(const halmoe_plan* plan);

/* Which assignment each routed row holds. It has either a plan or indices. */
typedef struct halmoe_routing {
  size_t struct_size;
  const halmoe_plan* plan;
  /* A permutation of [0, T * top_k); or with `num_tokens`, as a plan's indices are. */
  const DLTensor* indices;
  /* A plan needs it only if it was made from flat ids. */
  int64_t top_k;
  const int64_t* num_tokens;
} halmoe_routing;

typedef struct halmoe_routing_options {
  size_t struct_size;
  /* [L] or [T, k]: by assignment, never by routed row. */
  const DLTensor* weights;
} halmoe_routing_options;

/* [T, D] to [R, D]. */
halmoe_status halmoe_gather(halmoe_context* context, const DLTensor* x,
                            const halmoe_routing* routing, const DLTensor* out,
                            const halmoe_routing_options* options);
halmoe_status halmoe_gather_shape(const DLTensor* x, const halmoe_routing* routing,
                                  halmoe_dims* shape);

/* [R, D] to [T, D]. */
halmoe_status halmoe_scatter(halmoe_context* context, const DLTensor* routed,
                             const halmoe_routing* routing, const DLTensor* out,
                             const halmoe_routing_options* options);
halmoe_status halmoe_scatter_shape(const DLTensor* routed, const halmoe_routing* routing,
                                   halmoe_dims* shape);

/* The gradient of scatter's weights, as float32 [L]. */
halmoe_status halmoe_scatter_wgrad(halmoe_context* context, const DLTensor* routed,
                                   const DLTensor* grad, const halmoe_routing* routing,
                                   const DLTensor* out);
halmoe_status halmoe_scatter_wgrad_shape(const halmoe_routing* routing, halmoe_dims* shape);

/* ---- Matmuls -------------------------------------------------------------------------------- */

typedef struct halmoe_gather_mm_options {
  size_t struct_size;
  const DLTensor* lhs_indices;
  const DLTensor* rhs_indices;
  /* The axis that indices select along. */
  int32_t num_batch_axes;
  /* Nonzero lets an index count through all of its operand's batch axes, as in MLX. */
  int32_t flat_indices;
} halmoe_gather_mm_options;

/* matmul(take(lhs, lhs_indices), take(rhs, rhs_indices)). */
halmoe_status halmoe_gather_mm(halmoe_context* context, const DLTensor* lhs, const DLTensor* rhs,
                               const DLTensor* out, const halmoe_gather_mm_options* options);
halmoe_status halmoe_gather_mm_shape(const DLTensor* lhs, const DLTensor* rhs,
                                     const halmoe_gather_mm_options* options, halmoe_dims* shape);

/* `x` [R, K] by floats `w` [E, K, N], into [R, N]. `offsets` [E] holds the groups' ends. */
halmoe_status halmoe_grouped_mm(halmoe_context* context, const DLTensor* x, const halmoe_weights* w,
                                const DLTensor* offsets, const DLTensor* out);
halmoe_status halmoe_grouped_mm_shape(const DLTensor* x, const halmoe_weights* w,
                                      halmoe_dims* shape);

/* The gradient of grouped_mm's `w`, from `grad` [R, N]. */
halmoe_status halmoe_grouped_mm_wgrad(halmoe_context* context, const DLTensor* x,
                                      const DLTensor* grad, const DLTensor* offsets,
                                      const DLTensor* out);
halmoe_status halmoe_grouped_mm_wgrad_shape(const DLTensor* x, const DLTensor* grad,
                                            const DLTensor* offsets, halmoe_dims* shape);

typedef struct halmoe_linear_options {
  size_t struct_size;
  /* [T, k]. Id -1 gives a row of zeros. */
  const DLTensor* expert_ids;
  /* [N], or with ids [E, N]. */
  const DLTensor* bias;
  halmoe_precision precision;
  int32_t reserved;
} halmoe_linear_options;

/* `x` [..., K] by `w` [N, K], into [..., N]. With ids, `x` [T, K] or [T, k, K] by `w` [E, N, K],
 * into [T, k, N]. */
halmoe_status halmoe_linear(halmoe_context* context, const DLTensor* x, const halmoe_weights* w,
                            const DLTensor* out, const halmoe_linear_options* options);
halmoe_status halmoe_linear_shape(const DLTensor* x, const halmoe_weights* w,
                                  const halmoe_linear_options* options, halmoe_dims* shape);

/* Where to write each argument's gradient. One that is null is not computed. */
typedef struct halmoe_linear_gradients {
  size_t struct_size;
  const DLTensor* x;
  const DLTensor* w;
  const DLTensor* bias;
} halmoe_linear_gradients;

halmoe_status halmoe_linear_backward(halmoe_context* context, const DLTensor* x,
                                     const halmoe_weights* w, const DLTensor* grad,
                                     const halmoe_linear_gradients* out,
                                     const halmoe_linear_options* options);

/* ---- The layer ------------------------------------------------------------------------------ */

typedef int32_t halmoe_gating;
enum { HALMOE_GATING_CONCAT = 0, HALMOE_GATING_INTERLEAVED = 1, HALMOE_GATING_NONE = 2 };

typedef int32_t halmoe_activation;
enum {
  HALMOE_ACTIVATION_SILU = 0,
  HALMOE_ACTIVATION_GELU = 1,
  HALMOE_ACTIVATION_GELU_TANH = 2,
  HALMOE_ACTIVATION_RELU = 3,
  HALMOE_ACTIVATION_RELU2 = 4,
  HALMOE_ACTIVATION_GPT_OSS = 5
};

/* What belongs to the layer. */
typedef struct halmoe_experts_options {
  size_t struct_size;
  /* [E, H, D]. With it, `gate_up` is the gate alone. */
  const halmoe_weights* up;
  /* [E, 2H], or [E, H] without a gate. */
  const DLTensor* gate_up_bias;
  /* [E, D]. */
  const DLTensor* down_bias;
  halmoe_gating gating;
  halmoe_activation activation;
  /* For gpt_oss alone, where it is 1.702 unless given. */
  const float* alpha;
  /* Cuts gate to at most this, and up to within +-this. For gpt_oss it is 7 unless given. */
  const float* limit;
  halmoe_precision precision;
  /* Nonzero rounds the activations that meet weights of under 8 bits. It excludes `precision`. */
  int32_t int8_activations;
} halmoe_experts_options;

/* What belongs to one batch. */
typedef struct halmoe_forward_options {
  size_t struct_size;
  /* [T, D]. Joins the sum before it is rounded. */
  const DLTensor* addend;
  /* Receives what the backward pass needs: [T * k, 2H], or [T * k, H] without a gate. */
  const DLTensor* pre_activations;
} halmoe_forward_options;

/* As halmoe_linear_gradients. */
typedef struct halmoe_moe_gradients {
  size_t struct_size;
  const DLTensor* x;
  const DLTensor* weights;
  const DLTensor* gate_up;
  const DLTensor* down;
  const DLTensor* up;
  const DLTensor* gate_up_bias;
  const DLTensor* down_bias;
} halmoe_moe_gradients;

/* The layer, on weights where they lie. `x` and `out` are [T, D], `expert_ids` and `weights`
 * [T, k], `gate_up` [E, 2H, D] and `down` [E, D, H]. */
halmoe_status halmoe_moe(halmoe_context* context, const DLTensor* x, const DLTensor* expert_ids,
                         const DLTensor* weights, const halmoe_weights* gate_up,
                         const halmoe_weights* down, const DLTensor* out,
                         const halmoe_experts_options* options,
                         const halmoe_forward_options* forward_options);
halmoe_status halmoe_moe_backward(halmoe_context* context, const DLTensor* x,
                                  const DLTensor* expert_ids, const DLTensor* weights,
                                  const halmoe_weights* gate_up, const halmoe_weights* down,
                                  const DLTensor* pre_activations, const DLTensor* grad,
                                  const halmoe_moe_gradients* out,
                                  const halmoe_experts_options* options);

/* The layer on packed weights. It shares those that are packed already, and copies the rest. */
typedef struct halmoe_experts halmoe_experts;

halmoe_status halmoe_experts_create(halmoe_context* context, const halmoe_weights* gate_up,
                                    const halmoe_weights* down,
                                    const halmoe_experts_options* options,
                                    halmoe_experts** experts);
void halmoe_experts_destroy(halmoe_experts* experts);

halmoe_status halmoe_experts_forward(halmoe_context* context, const halmoe_experts* experts,
                                     const DLTensor* x, const DLTensor* expert_ids,
                                     const DLTensor* weights, const DLTensor* out,
                                     const halmoe_forward_options* options);
/* `out` may hold only `x` and `weights`. */
halmoe_status halmoe_experts_backward(halmoe_context* context, const halmoe_experts* experts,
                                      const DLTensor* x, const DLTensor* expert_ids,
                                      const DLTensor* weights, const DLTensor* pre_activations,
                                      const DLTensor* grad, const halmoe_moe_gradients* out);

int64_t halmoe_experts_num_experts(const halmoe_experts* experts);
int64_t halmoe_experts_model_width(const halmoe_experts* experts);
int64_t halmoe_experts_expert_width(const halmoe_experts* experts);
size_t halmoe_experts_nbytes(const halmoe_experts* experts);

/* ---- StableHLO's scatter and gather --------------------------------------------------------- */

typedef int32_t halmoe_reduce_mode;
enum {
  HALMOE_REDUCE_MODE_REPLACE = 0,
  HALMOE_REDUCE_MODE_SUM = 1,
  HALMOE_REDUCE_MODE_PROD = 2,
  HALMOE_REDUCE_MODE_MIN = 3,
  HALMOE_REDUCE_MODE_MAX = 4
};

typedef int32_t halmoe_out_of_bounds;
enum {
  HALMOE_OUT_OF_BOUNDS_DEFAULT = 0, /* Scatter drops, and gather clips. */
  HALMOE_OUT_OF_BOUNDS_DROP = 1,
  HALMOE_OUT_OF_BOUNDS_DROP_ELEMENTS = 2,
  HALMOE_OUT_OF_BOUNDS_CLIP = 3,
  HALMOE_OUT_OF_BOUNDS_ERROR = 4
};

typedef struct halmoe_xla_scatter_options {
  size_t struct_size;
  halmoe_dims update_window_dims;
  halmoe_dims inserted_window_dims;
  halmoe_dims scattered_dims_to_operand_dims;
  halmoe_dims input_batching_dims;
  halmoe_dims scatter_indices_batching_dims;
  /* The last axis of `index` unless given. */
  const int64_t* index_vector_dim;
  /* The two hints never change a result. */
  int32_t indices_are_sorted;
  int32_t unique_indices;
  halmoe_reduce_mode reduce_mode;
  halmoe_out_of_bounds out_of_bounds;
} halmoe_xla_scatter_options;

/* `out` has the shape of `dst`, and may be `dst` itself. */
halmoe_status halmoe_xla_scatter(halmoe_context* context, const DLTensor* dst,
                                 const DLTensor* index, const DLTensor* src, const DLTensor* out,
                                 const halmoe_xla_scatter_options* options);

typedef struct halmoe_xla_gather_options {
  size_t struct_size;
  halmoe_dims slice_sizes;
  halmoe_dims offset_dims;
  halmoe_dims collapsed_slice_dims;
  halmoe_dims start_index_map;
  halmoe_dims operand_batching_dims;
  halmoe_dims start_indices_batching_dims;
  const int64_t* index_vector_dim;
  int32_t indices_are_sorted;
  halmoe_out_of_bounds out_of_bounds;
} halmoe_xla_gather_options;

halmoe_status halmoe_xla_gather(halmoe_context* context, const DLTensor* src, const DLTensor* index,
                                const DLTensor* out, const halmoe_xla_gather_options* options);
halmoe_status halmoe_xla_gather_shape(const DLTensor* src, const DLTensor* index,
                                      const halmoe_xla_gather_options* options, halmoe_dims* shape);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, performance-enum-size) */

#endif /* HALMOE_C_API_H */
