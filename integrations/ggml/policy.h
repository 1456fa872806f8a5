// What the back end takes and whether it packs: from the environment, and from the other devices.
#pragma once

#include "ggml.h"

namespace halmoe::ggml {

/// Reads HALMOE_GGML_PACK and HALMOE_GGML_DENSE, and throws if either is not 0 or 1.
void read_environment();

/// Packed weights can be neither mapped nor sent to a GPU, so by default a GPU rules them out.
bool packs_weights();

/// By default only with packing: in place, they decode slower than on ggml's repacked weights.
bool takes_dense_products();

/// Whether a GPU would fetch this product's weights from host memory, as it does for a prompt.
/// ggml offers it only those products that no other back end has taken.
bool is_wanted_by_gpu(const ggml_tensor* product);

}  // namespace halmoe::ggml
