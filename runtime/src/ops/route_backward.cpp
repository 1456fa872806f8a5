#include "halmoe/gradients.h"
#include "runtime/src/cpu/routing/routing.h"
#include "runtime/src/cuda/routing.h"

namespace halmoe {

using namespace internal;

void route_backward(Context& context, const ConstTensor& logits, const ConstTensor& expert_ids,
                    const ConstTensor& grad, const Tensor& out, const RouteOptions& options) {
  const Checker check = Checker("route_backward").tiled().beside(logits);
  check.floats("logits", logits);
  check.rank("logits", logits, 2, "[T, E]");
  const int64_t tokens = logits.shape()[0];
  check.integers("expert_ids", expert_ids);
  check.rank("expert_ids", expert_ids, 2, "[T, k]");
  const int64_t top_k = expert_ids.shape()[1];
  check.shape("expert_ids", expert_ids.shape(), {tokens, top_k}, "[T, k]");
  check.floats("grad", grad);
  check.shape("grad", grad.shape(), expert_ids.shape(), "[T, k]");
  check.require(options.scoring <= Scoring::sigmoid, "scoring must be softmax or sigmoid");
  check.output("out", out, logits.dtype(), logits.shape(),
               {{"logits", logits}, {"expert_ids", expert_ids}, {"grad", grad}});

  Call call(context, check);
  if (check.is_cuda()) return cuda::route_backward(call, logits, expert_ids, grad, out, options);
  cpu::route_backward(call, logits, expert_ids, grad, out, options);
}

}  // namespace halmoe
