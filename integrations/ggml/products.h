// MUL_MAT_ID and MUL_MAT nodes: which of them the back end takes, and running one through `linear`.
#pragma once

#include "ggml.h"
#include "integrations/ggml/contexts.h"

namespace halmoe::ggml {

/// Whether it is a product that the back end can compute, and should.
bool is_taken_product(const ggml_tensor* node);

/// The Context that suits a product's weights and its number of rows.
Context& context_for(Contexts& contexts, const ggml_tensor* product);

void run_product(Contexts& contexts, const ggml_tensor* product);

}  // namespace halmoe::ggml
