/* The linkable kernels as extern stages of a Halide pipeline. Each answers bounds queries, and
 * computes any region of its output. After the kernel's own inputs come the sizes that such a
 * region does not show. docs/kernels.md has the buffers. */
#pragma once

#include <stdint.h> /* NOLINT(modernize-deprecated-headers): this header is C too. */

#ifdef __cplusplus
extern "C" {
#endif

struct halide_buffer_t;

/* NOLINTBEGIN(modernize-use-using) */
typedef int halmoe_route_stage(struct halide_buffer_t* logits, struct halide_buffer_t* bias,
                               int32_t top_k, int32_t scoring, int32_t renormalize, float scale,
                               int32_t groups, int32_t top_groups, int32_t group_ranking,
                               int32_t experts, struct halide_buffer_t* out_ids,
                               struct halide_buffer_t* out_weights);
halmoe_route_stage halmoe_route_f32_extern, halmoe_route_f16_extern, halmoe_route_bf16_extern;

int halmoe_plan_extern(struct halide_buffer_t* expert_ids, int32_t experts, int32_t pad_to,
                       int32_t capacity, int32_t top_k, int32_t tokens,
                       struct halide_buffer_t* offsets, struct halide_buffer_t* assignment_of_row,
                       struct halide_buffer_t* row_of_assignment);

typedef int halmoe_moe_stage(struct halide_buffer_t* x, struct halide_buffer_t* expert_ids,
                             struct halide_buffer_t* weights, struct halide_buffer_t* gate_up,
                             struct halide_buffer_t* down, int32_t activation, int32_t top_k,
                             int32_t width, int32_t hidden, int32_t experts,
                             struct halide_buffer_t* out);
halmoe_moe_stage halmoe_moe_f32_extern, halmoe_moe_f16_extern, halmoe_moe_bf16_extern;

typedef int halmoe_gather_stage(struct halide_buffer_t* x,
                                struct halide_buffer_t* assignment_of_row,
                                struct halide_buffer_t* weights, int32_t top_k, int32_t tokens,
                                struct halide_buffer_t* out);
halmoe_gather_stage halmoe_gather_f32_extern, halmoe_gather_f16_extern, halmoe_gather_bf16_extern;

typedef int halmoe_scatter_stage(struct halide_buffer_t* routed,
                                 struct halide_buffer_t* row_of_assignment,
                                 struct halide_buffer_t* weights, int32_t top_k, int32_t rows,
                                 struct halide_buffer_t* out);
halmoe_scatter_stage halmoe_scatter_f32_extern, halmoe_scatter_f16_extern,
    halmoe_scatter_bf16_extern;

typedef int halmoe_scatter_wgrad_stage(struct halide_buffer_t* routed, struct halide_buffer_t* grad,
                                       struct halide_buffer_t* row_of_assignment, int32_t top_k,
                                       int32_t width, int32_t rows, struct halide_buffer_t* out);
halmoe_scatter_wgrad_stage halmoe_scatter_wgrad_f32_extern, halmoe_scatter_wgrad_f16_extern,
    halmoe_scatter_wgrad_bf16_extern;

typedef int halmoe_grouped_mm_stage(struct halide_buffer_t* x, struct halide_buffer_t* w,
                                    struct halide_buffer_t* offsets, int32_t depth, int32_t experts,
                                    struct halide_buffer_t* out);
halmoe_grouped_mm_stage halmoe_grouped_mm_f32_extern, halmoe_grouped_mm_f16_extern,
    halmoe_grouped_mm_bf16_extern;

typedef int halmoe_gather_mm_stage(struct halide_buffer_t* lhs, struct halide_buffer_t* rhs,
                                   struct halide_buffer_t* lhs_indices,
                                   struct halide_buffer_t* rhs_indices, int32_t depth,
                                   int32_t lhs_matrices, int32_t experts,
                                   struct halide_buffer_t* out);
halmoe_gather_mm_stage halmoe_gather_mm_f32_extern, halmoe_gather_mm_f16_extern,
    halmoe_gather_mm_bf16_extern;

typedef int halmoe_grouped_mm_wgrad_stage(struct halide_buffer_t* x, struct halide_buffer_t* grad,
                                          struct halide_buffer_t* offsets, int32_t rows,
                                          struct halide_buffer_t* out);
halmoe_grouped_mm_wgrad_stage halmoe_grouped_mm_wgrad_f32_extern,
    halmoe_grouped_mm_wgrad_f16_extern, halmoe_grouped_mm_wgrad_bf16_extern;
/* NOLINTEND(modernize-use-using) */

#ifdef __cplusplus
}
#endif
