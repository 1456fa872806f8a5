#include "halmoe/matmul.h"
#include "runtime/src/cpu/matmul/matmul.h"
#include "runtime/src/cuda/matmul/matmul.h"

namespace halmoe {
namespace {

using namespace internal;

constexpr Checker kCheck("gather_mm");

}  // namespace

Dims gather_mm_shape(const ConstTensor& lhs, const ConstTensor& rhs,
                     const GatherMmOptions& options) {
  return GatherMmLayout(kCheck.beside(lhs), lhs, rhs, options).result_shape();
}

void gather_mm(Context& context, const ConstTensor& lhs, const ConstTensor& rhs, const Tensor& out,
               const GatherMmOptions& options) {
  const Checker check = kCheck.beside(lhs);
  const GatherMmLayout layout(check, lhs, rhs, options);
  check.output("out", out, lhs.dtype(), layout.result_shape(),
               {{"lhs", lhs},
                {"rhs", rhs},
                {"lhs_indices", options.lhs_indices},
                {"rhs_indices", options.rhs_indices}});
  Call call(context, check);
  if (check.is_cuda()) return cuda::gather_mm(call, lhs, rhs, out, options);
  cpu::gather_mm(call, layout, out);
}

}  // namespace halmoe
