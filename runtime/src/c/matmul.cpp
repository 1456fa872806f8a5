#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

GatherMmOptions options_of(const Reader& read, const halmoe_gather_mm_options* options) {
  const auto given = read.options("options", options);
  return {.lhs_indices = read.optional_tensor("lhs_indices", given.lhs_indices),
          .rhs_indices = read.optional_tensor("rhs_indices", given.rhs_indices),
          .num_batch_axes = given.num_batch_axes,
          .flat_indices = given.flat_indices != 0};
}

}  // namespace

halmoe_status halmoe_gather_mm(halmoe_context* context, const DLTensor* lhs, const DLTensor* rhs,
                               const DLTensor* out, const halmoe_gather_mm_options* options) {
  return run("gather_mm", [&](const Reader& read) {
    gather_mm(read.context(context), read.tensor("lhs", lhs), read.tensor("rhs", rhs),
              read.tensor("out", out), options_of(read, options));
  });
}

halmoe_status halmoe_gather_mm_shape(const DLTensor* lhs, const DLTensor* rhs,
                                     const halmoe_gather_mm_options* options, halmoe_dims* shape) {
  return run("gather_mm", [&](const Reader& read) {
    read.write_shape(gather_mm_shape(read.tensor("lhs", lhs), read.tensor("rhs", rhs),
                                     options_of(read, options)),
                     shape);
  });
}

halmoe_status halmoe_grouped_mm(halmoe_context* context, const DLTensor* x, const halmoe_weights* w,
                                const DLTensor* offsets, const DLTensor* out) {
  return run("grouped_mm", [&](const Reader& read) {
    grouped_mm(read.context(context), read.tensor("x", x), read.weights("w", w),
               read.tensor("offsets", offsets), read.tensor("out", out));
  });
}

halmoe_status halmoe_grouped_mm_shape(const DLTensor* x, const halmoe_weights* w,
                                      halmoe_dims* shape) {
  return run("grouped_mm", [&](const Reader& read) {
    read.write_shape(grouped_mm_shape(read.tensor("x", x), read.weights("w", w)), shape);
  });
}

halmoe_status halmoe_grouped_mm_wgrad(halmoe_context* context, const DLTensor* x,
                                      const DLTensor* grad, const DLTensor* offsets,
                                      const DLTensor* out) {
  return run("grouped_mm_wgrad", [&](const Reader& read) {
    grouped_mm_wgrad(read.context(context), read.tensor("x", x), read.tensor("grad", grad),
                     read.tensor("offsets", offsets), read.tensor("out", out));
  });
}

halmoe_status halmoe_grouped_mm_wgrad_shape(const DLTensor* x, const DLTensor* grad,
                                            const DLTensor* offsets, halmoe_dims* shape) {
  return run("grouped_mm_wgrad", [&](const Reader& read) {
    read.write_shape(grouped_mm_wgrad_shape(read.tensor("x", x), read.tensor("grad", grad),
                                            read.tensor("offsets", offsets)),
                     shape);
  });
}
