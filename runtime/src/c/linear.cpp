#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

LinearOptions options_of(const Reader& read, const halmoe_linear_options* options) {
  const auto given = read.options("options", options);
  return {.expert_ids = read.optional_tensor("expert_ids", given.expert_ids),
          .bias = read.optional_tensor("bias", given.bias),
          .precision = read.optional_choice<Precision>("precision", given.precision)};
}

}  // namespace

halmoe_status halmoe_linear(halmoe_context* context, const DLTensor* x, const halmoe_weights* w,
                            const DLTensor* out, const halmoe_linear_options* options) {
  return run("linear", [&](const Reader& read) {
    linear(read.context(context), read.tensor("x", x), read.weights("w", w),
           read.tensor("out", out), options_of(read, options));
  });
}

halmoe_status halmoe_linear_shape(const DLTensor* x, const halmoe_weights* w,
                                  const halmoe_linear_options* options, halmoe_dims* shape) {
  return run("linear", [&](const Reader& read) {
    read.write_shape(
        linear_shape(read.tensor("x", x), read.weights("w", w), options_of(read, options)), shape);
  });
}

halmoe_status halmoe_linear_backward(halmoe_context* context, const DLTensor* x,
                                     const halmoe_weights* w, const DLTensor* grad,
                                     const halmoe_linear_gradients* out,
                                     const halmoe_linear_options* options) {
  return run("linear_backward", [&](const Reader& read) {
    const auto wanted = read.options("out", &read.required("out", out));
    linear_backward(read.context(context), read.tensor("x", x), read.weights("w", w),
                    read.tensor("grad", grad),
                    {.x = read.optional_tensor("out.x", wanted.x),
                     .w = read.optional_tensor("out.w", wanted.w),
                     .bias = read.optional_tensor("out.bias", wanted.bias)},
                    options_of(read, options));
  });
}
