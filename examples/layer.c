/* One MoE layer from C99: quantise and pack the experts, route some tokens, and run them. The host
 * supplies the allocator, and checks the result against the same layer in two steps of `linear`.
 *
 *   cc -std=c99 layer.c $(pkg-config --cflags --libs halmoe-c) */
#include <halmoe/c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { T = 5, D = 64, H = 32, E = 4, K = 2 }; /* Tokens, widths, experts, and picks per token. */

static const DLDataType kFloat32 = {kDLFloat, 32, 1};
static const DLDataType kInt32 = {kDLInt, 32, 1};
static const DLDataType kUint8 = {kDLUInt, 8, 1};

static void check(halmoe_status status) {
  if (status == HALMOE_OK) return;
  fprintf(stderr, "%s\n", halmoe_last_error());
  exit(EXIT_FAILURE);
}

/* A contiguous tensor on the CPU. It points at `shape`, which must outlive it. */
static DLTensor view(void* data, DLDataType dtype, halmoe_dims* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, (int32_t)shape->size, dtype, shape->values, NULL, 0};
  return tensor;
}

static void fill(float* values, int count) {
  static uint32_t state = 1;
  for (int i = 0; i < count; ++i) {
    state = state * 1664525u + 1013904223u;
    values[i] = (float)(state >> 8) / (1 << 24) - 0.5f;
  }
}

/* C99 has no aligned allocation, so a block keeps the address that malloc gave just before it. */
static void* allocate(void* bytes_held, size_t bytes, size_t alignment) {
  char* whole = malloc(bytes + alignment + sizeof(void*));
  if (whole == NULL) return NULL;
  char* block = whole + sizeof(void*);
  block += alignment - (uintptr_t)block % alignment;
  ((void**)block)[-1] = whole;
  *(size_t*)bytes_held += bytes;
  return block;
}

static void deallocate(void* bytes_held, void* block, size_t bytes) {
  *(size_t*)bytes_held -= bytes;
  free(((void**)block)[-1]);
}

/* Random q8_0 weights [E, rows, columns], packed. Nothing else needs to stay alive. */
static halmoe_weights* random_weights(halmoe_context* context, int rows, int columns) {
  static float values[E * D * H];
  static uint8_t bytes[2 * E * D * H];
  halmoe_dims shape = {3, {E, rows, columns}};
  halmoe_dims shape_in_bytes;
  fill(values, E * rows * columns);
  check(halmoe_quantized_shape(&shape, HALMOE_FORMAT_Q8_0, &shape_in_bytes));
  const DLTensor floats = view(values, kFloat32, &shape);
  const DLTensor blocks = view(bytes, kUint8, &shape_in_bytes);
  check(halmoe_quantize(context, &floats, HALMOE_FORMAT_Q8_0, &blocks, NULL));

  halmoe_weights* in_place;
  halmoe_weights* packed;
  check(halmoe_weights_from_blocks(&blocks, HALMOE_FORMAT_Q8_0, &shape, &in_place));
  check(halmoe_weights_pack(context, in_place, NULL, &packed));
  halmoe_weights_destroy(in_place);
  return packed;
}

int main(void) {
  size_t bytes_held = 0;
  const halmoe_context_options settings = {.struct_size = sizeof settings,
                                           .allocator = {allocate, deallocate, &bytes_held}};
  halmoe_context* context;
  check(halmoe_context_create(&settings, &context));

  halmoe_weights* up = random_weights(context, H, D);
  halmoe_weights* down = random_weights(context, D, H);
  const halmoe_experts_options formula = {.struct_size = sizeof formula,
                                          .gating = HALMOE_GATING_NONE,
                                          .activation = HALMOE_ACTIVATION_RELU};
  halmoe_experts* experts;
  check(halmoe_experts_create(context, up, down, &formula, &experts));

  static float x[T * D], logits[T * E], weights[T * K], y[T * D];
  static int32_t ids[T * K];
  fill(x, T * D);
  fill(logits, T * E);
  halmoe_dims rows = {2, {T, D}}, scores = {2, {T, E}}, picks = {2, {T, K}};
  const DLTensor x_view = view(x, kFloat32, &rows), y_view = view(y, kFloat32, &rows);
  const DLTensor logits_view = view(logits, kFloat32, &scores);
  const DLTensor ids_view = view(ids, kInt32, &picks);
  const DLTensor weights_view = view(weights, kFloat32, &picks);
  check(halmoe_route(context, &logits_view, K, &ids_view, &weights_view, NULL));
  check(halmoe_experts_forward(context, experts, &x_view, &ids_view, &weights_view, &y_view, NULL));

  /* The same layer a step at a time, on the weights that it shares. */
  static float hidden[T * K * H], routed[T * K * D];
  halmoe_dims hidden_shape = {3, {T, K, H}}, routed_shape = {3, {T, K, D}};
  const DLTensor hidden_view = view(hidden, kFloat32, &hidden_shape);
  const DLTensor routed_view = view(routed, kFloat32, &routed_shape);
  const halmoe_linear_options by_id = {.struct_size = sizeof by_id, .expert_ids = &ids_view};
  check(halmoe_linear(context, &x_view, up, &hidden_view, &by_id));
  for (int i = 0; i < T * K * H; ++i) hidden[i] = hidden[i] > 0 ? hidden[i] : 0;
  check(halmoe_linear(context, &hidden_view, down, &routed_view, &by_id));
  int wrong = 0;
  for (int i = 0; i < T * D; ++i) {
    float error = y[i];
    for (int slot = i / D * K; slot < (i / D + 1) * K; ++slot) {
      error -= weights[slot] * routed[slot * D + i % D];
    }
    wrong += !(error * error < 1e-8f);
  }

  printf("halmoe %s on %s: %d of %d values differ\n", halmoe_version(),
         halmoe_isa_name(halmoe_context_isa(context)), wrong, T * D);
  halmoe_experts_destroy(experts);
  halmoe_weights_destroy(up);
  halmoe_weights_destroy(down);
  halmoe_context_destroy(context);
  return wrong == 0 && bytes_held == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
