#include "runtime/src/cpu/layer/adapters.h"

#include "runtime/src/core/arguments/adapters.h"

namespace halmoe::internal::cpu {

void MatmulAdapters::add(Call& call, const Adapter& adapter, Range columns, int64_t most_rows,
                         std::span<const bool> is_used) {
  const Dims& shape = adapter.a.shape();
  const Prepared prepared{
      .columns = columns,
      .scale = adapter.scale,
      .a = Factor::of_a(call, adapter.a, adapter.of_a),
      .b = Factor::of_b(call, adapter.b, adapter.of_b),
      .narrow = LowRankProducts::scratch_for_narrow_rows(call, most_rows, shape[1]),
      .narrow_gradient = LowRankProducts::scratch_for_narrow_rows(call, most_rows, shape[1]),
      .products = {call, std::max(shape[2], columns.size())}};
  prepared.a.load(call.executor(), is_used);
  prepared.b.load(call.executor(), is_used);
  or_memory_error(call.check(), [&] { adapters_.push_back(prepared); });
}

void MatmulAdapters::narrow_input(const Run& run, const RoutedRows& x) const {
  for (const Prepared& each : adapters_) {
    each.products.narrow(run, x, each.a, each.scale, each.narrow);
  }
}

void MatmulAdapters::add_to_product(const Executor& serial, int64_t expert, Range rows,
                                    int64_t column, const Matrix& sums) const {
  for (const Prepared& each : adapters_) {
    if (column < each.columns.begin || column >= each.columns.end) continue;
    const int64_t first = column - each.columns.begin;
    add_low_rank(serial, each.narrow.row_block(rows),
                 each.b.at(expert).column_block({first, first + sums.columns}), sums, sums);
  }
}

void MatmulAdapters::narrow_gradient(const Run& run, const RoutedRows& grad) const {
  for (const Prepared& each : adapters_) {
    each.products.narrow(run, grad.column_block(each.columns), each.b, each.scale,
                         each.narrow_gradient);
  }
}

void MatmulAdapters::add_to_input_gradient(const Executor& serial, int64_t expert, Range rows,
                                           Range columns, const Matrix& sums) const {
  for (const Prepared& each : adapters_) {
    add_low_rank(serial, each.narrow_gradient.row_block(rows),
                 each.a.at(expert).column_block(columns), sums, sums);
  }
}

void MatmulAdapters::sum_gradients(const Run& run, const RoutedRows& x,
                                   const RoutedRows& grad) const {
  for (const auto& [columns, scale, a, b, narrow, narrow_gradient, products] : adapters_) {
    // The values of `a` are read before its gradient can replace them.
    if (const auto& of_b = b.gradient()) {
      products.narrow(run, x, a, scale, narrow);
      products.sum_over_rows(run, narrow, grad.column_block(columns), *of_b);
    }
    if (const auto& of_a = a.gradient()) products.sum_over_rows(run, narrow_gradient, x, *of_a);
  }
}

void MatmulAdapters::store_gradients(const Executor& executor) const {
  for (const Prepared& each : adapters_) {
    each.a.store_gradient(executor);
    each.b.store_gradient(executor);
  }
}

LayerAdapters::LayerAdapters(Call& call, const LayerOperands& layer, const Adapters& adapters,
                             const ConstTensor& expert_ids, int64_t most_rows) {
  if (adapters.empty()) return;
  const std::span is_used = call.scratch<bool>(layer.spec.experts);
  std::ranges::fill(is_used, false);
  for_each_index(expert_ids, [&](auto id) {
    if (std::cmp_greater_equal(id, 0) && std::cmp_less(id, is_used.size())) is_used[id] = true;
  });
  for (const auto& [adapter, columns] : on_inputs(adapters)) {
    call.check().require(columns.size() >= layer.input_columns(),
                         "an adapter on the gate or on up alone needs up");
    input.add(call, adapter, columns, most_rows, is_used);
  }
  if (adapters.down) {
    output.add(call, *adapters.down, {0, layer.spec.model_width}, most_rows, is_used);
  }
}

}  // namespace halmoe::internal::cpu
