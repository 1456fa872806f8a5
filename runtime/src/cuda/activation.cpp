#include "runtime/src/cuda/activation.h"

#include "kernels/cuda_activate_rows.h"
#include "kernels/cuda_activate_rows_backward.h"
#include "runtime/src/cuda/layer.h"
#include "runtime/src/cuda/tensors.h"

namespace halmoe::internal::cuda {
namespace {

Checker check_for(const ConstTensor& projected) {
  const Checker check = Checker("moe").beside(projected);
  check.require(check.is_cuda(), "the activation alone is offered on CUDA only");
  return check;
}

}  // namespace

GateAndUp GateAndUp::of(const Matrix& projected, Gating gating) {
  if (gating == Gating::none) return {projected, projected};
  const int64_t width = projected.columns / 2;
  const int64_t first_up = gating == Gating::concat ? width : 1;
  GateAndUp rows{projected.column_block({0, width}),
                 projected.column_block({first_up, first_up + width})};
  if (gating == Gating::interleaved) rows.gate.column_stride = rows.up.column_stride *= 2;
  return rows;
}

void activate(const Queue& queue, const LayerSpec& spec, const GateAndUp& rows, const Matrix& out) {
  if (out.empty()) return;
  // Only the rows between tensor-core matmuls are many enough to gain from a wide kernel.
  const bool wide =
      out.dtype == DType::bf16 && is_wide(rows.gate) && is_wide(rows.up) && is_wide(out);
  queue.launch(kernels::cuda_activate_rows(out.dtype, static_cast<int>(wide)), rows.gate.buffer(),
               rows.up.buffer(), spec.gating != Gating::none, static_cast<int>(spec.activation),
               spec.alpha, spec.limit, out.buffer());
}

Dims activate_shape(const ConstTensor& projected, const ExpertsOptions& options) {
  const Checker check = check_for(projected);
  check.floats("projected", projected);
  check.rank("projected", projected, 2, "[R, 2H]");
  const int parts = options.gating == Gating::none ? 1 : 2;
  const int64_t width = projected.shape()[1];
  check.require(width % parts == 0, "gate_up has ", width, " rows, but must have 2H");
  return {projected.shape()[0], width / parts};
}

void activate(Context& context, const ConstTensor& projected, const Tensor& out,
              const ExpertsOptions& options) {
  Call call(context, check_for(projected));
  const LayerSpec spec = unsized_spec(call.check(), options);
  call.check().output("out", out, projected.dtype(), activate_shape(projected, options),
                      {{"projected", projected}});
  activate(Queue(call), spec, GateAndUp::of(Matrix::of(projected), spec.gating), Matrix::of(out));
}

void activate_backward(Context& context, const ConstTensor& projected, const ConstTensor& grad,
                       const Tensor& out, const ExpertsOptions& options) {
  Call call(context, check_for(projected));
  const Checker& check = call.check();
  const LayerSpec spec = unsized_spec(check, options);
  check.floats("grad", grad);
  check.shape("grad", grad.shape(), activate_shape(projected, options), "[R, H]");
  check.output("out", out, projected.dtype(), projected.shape(),
               {{"projected", projected}, {"grad", grad}});
  if (element_count(out.shape()) == 0) return;

  Queue queue(call);
  const auto rows = GateAndUp::of(Matrix::of(projected), spec.gating);
  const auto [of_gate, of_up] = GateAndUp::of(Matrix::of(out), spec.gating);
  const bool is_gated = spec.gating != Gating::none;
  const Axis parts{is_gated ? 2 : 1, (of_up.data - of_gate.data) / size_of(out.dtype())};
  queue.launch(
      kernels::cuda_activate_rows_backward(out.dtype()), rows.gate.buffer(), rows.up.buffer(),
      is_gated, static_cast<int>(spec.activation), spec.alpha, spec.limit,
      Matrix::of(as_dense(queue, grad, out.dtype())).buffer(),
      Buffer(
          of_gate.data, out.dtype(),
          {{of_gate.columns, of_gate.column_stride}, {of_gate.rows, of_gate.row_stride}, parts}));
}

}  // namespace halmoe::internal::cuda
