// What the back end takes and whether it packs: from the environment, the other devices, and the
// size of the model.
#pragma once

#include "ggml.h"

namespace halmoe::ggml {

/// Reads HALMOE_GGML_PACK and HALMOE_GGML_DENSE, and throws if either is not 0 or 1.
void read_environment();

/// Packed weights cannot be sent to a GPU, so by default a discrete one rules them out if it
/// takes prompts from pinned memory, or caches experts.
bool prefers_packing();

/// llama.cpp asks about each weight before it allocates any, with a buffer of no size or use.
bool is_on_offer(const ggml_tensor* w);

/// Counts a weight of the model that is being loaded. The same name never counts twice.
void note_offered_weight(const ggml_tensor* w);
/// For when that load is over.
void forget_offered_weights();

/// Whether the weights on offer are to be packed. They could not be mapped from the file then, so
/// by default they must fit in memory.
bool packs_weights() noexcept;

/// By default only with packing: in place, they decode slower than on ggml's repacked weights.
bool takes_dense_products();

/// Whether a GPU would fetch this product's weights from host memory, as it does for a prompt.
/// ggml offers it only those products that no other back end has taken.
bool is_wanted_by_gpu(const ggml_tensor* product);

}  // namespace halmoe::ggml
