#include "runtime/src/c/boundary.h"

using namespace halmoe;
using namespace halmoe::c;

namespace {

XlaScatterOptions options_of(const Reader& read, const halmoe_xla_scatter_options* options) {
  const auto given = read.options("options", options);
  return {.update_window_dims = read.dims("update_window_dims", given.update_window_dims),
          .inserted_window_dims = read.dims("inserted_window_dims", given.inserted_window_dims),
          .scattered_dims_to_operand_dims =
              read.dims("scattered_dims_to_operand_dims", given.scattered_dims_to_operand_dims),
          .indices_are_sorted = given.indices_are_sorted != 0,
          .unique_indices = given.unique_indices != 0,
          .reduce_mode = read.choice<ReduceMode>("reduce_mode", given.reduce_mode),
          .index_vector_dim = optional_value(given.index_vector_dim),
          .input_batching_dims = read.dims("input_batching_dims", given.input_batching_dims),
          .scatter_indices_batching_dims =
              read.dims("scatter_indices_batching_dims", given.scatter_indices_batching_dims),
          .out_of_bounds = read.optional_choice<OutOfBounds>("out_of_bounds", given.out_of_bounds)
                               .value_or(OutOfBounds::drop)};
}

XlaGatherOptions options_of(const Reader& read, const halmoe_xla_gather_options* options) {
  const auto given = read.options("options", options);
  return {.slice_sizes = read.dims("slice_sizes", given.slice_sizes),
          .offset_dims = read.dims("offset_dims", given.offset_dims),
          .collapsed_slice_dims = read.dims("collapsed_slice_dims", given.collapsed_slice_dims),
          .start_index_map = read.dims("start_index_map", given.start_index_map),
          .indices_are_sorted = given.indices_are_sorted != 0,
          .index_vector_dim = optional_value(given.index_vector_dim),
          .operand_batching_dims = read.dims("operand_batching_dims", given.operand_batching_dims),
          .start_indices_batching_dims =
              read.dims("start_indices_batching_dims", given.start_indices_batching_dims),
          .out_of_bounds = read.optional_choice<OutOfBounds>("out_of_bounds", given.out_of_bounds)
                               .value_or(OutOfBounds::clip)};
}

}  // namespace

halmoe_status halmoe_xla_scatter(halmoe_context* context, const DLTensor* dst,
                                 const DLTensor* index, const DLTensor* src, const DLTensor* out,
                                 const halmoe_xla_scatter_options* options) {
  return run("xla_scatter", [&](const Reader& read) {
    xla_scatter(read.context(context), read.tensor("dst", dst), read.tensor("index", index),
                read.tensor("src", src), read.tensor("out", out), options_of(read, options));
  });
}

halmoe_status halmoe_xla_gather(halmoe_context* context, const DLTensor* src, const DLTensor* index,
                                const DLTensor* out, const halmoe_xla_gather_options* options) {
  return run("xla_gather", [&](const Reader& read) {
    xla_gather(read.context(context), read.tensor("src", src), read.tensor("index", index),
               read.tensor("out", out), options_of(read, options));
  });
}

halmoe_status halmoe_xla_gather_shape(const DLTensor* src, const DLTensor* index,
                                      const halmoe_xla_gather_options* options,
                                      halmoe_dims* shape) {
  return run("xla_gather", [&](const Reader& read) {
    read.write_shape(xla_gather_shape(read.tensor("src", src), read.tensor("index", index),
                                      options_of(read, options)),
                     shape);
  });
}
