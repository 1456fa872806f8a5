// What ggml calls a back end: the object that computes graphs, one for each llama.cpp context.
#pragma once

#include "ggml-backend.h"

namespace halmoe::ggml {

/// The name under which ggml's registries offer the function below.
inline constexpr const char* kSetThreadsName = "ggml_backend_set_n_threads";

/// Null after a fault.
ggml_backend_t make_backend(ggml_backend_dev_t device);

void set_threads(ggml_backend_t backend, int threads);

/// Whether the back end takes this node.
bool supports(const ggml_tensor* node);

}  // namespace halmoe::ggml
