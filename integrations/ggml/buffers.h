// The back end's memory. Its buffer type is host memory, so that ggml's CPU back end reads its
// results without a copy. A buffer of weights that are to be packed changes to a second type, which
// is not, because ggml could no longer read them. They are packed only when a graph multiplies by
// them, so until then the host may write them in parts and read them back.
#pragma once

#include "ggml-backend.h"
#include "halmoe/weights.h"

namespace halmoe::ggml {

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device);

/// Whether the back end can address the tensors of this buffer type.
bool can_address(ggml_backend_buffer_type_t type);

/// Whether it is a weight that is packed or may come to be, or a view of one.
bool is_packable(const ggml_tensor* tensor);

/// Packs it if it is packable, no view, and not packed yet.
void pack(const ggml_tensor* tensor);

/// Whether it is a packed weight, or a view of one. Its `data` then holds nothing.
bool is_packed(const ggml_tensor* tensor);

/// The packed copy of a weight matrix, or else a view of it. It throws for a view of a packed one.
Weights weights_of(const ggml_tensor* tensor);

/// What `weights_of` reads.
std::size_t bytes_of_weights(const ggml_tensor* tensor);

}  // namespace halmoe::ggml
