// MUL_MAT_ID and MUL_MAT nodes: which of them the back end takes, and running one through `linear`.
#pragma once

#include "ggml.h"
#include "halmoe/context.h"

namespace halmoe::ggml {

/// Whether it is a product that the back end can compute, and should.
bool is_taken_product(const ggml_tensor* node);

void run_product(Context& context, const ggml_tensor* product);

}  // namespace halmoe::ggml
