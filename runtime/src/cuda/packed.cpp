#include "runtime/src/cuda/packed.h"

#include "runtime/src/cuda/queue.h"

namespace halmoe::internal::cuda {
namespace {

[[noreturn]] void refuse(Call& call) {
  const Queue queue(call);
  call.check().fail(ErrorKind::value, "packed and quantised weights are not offered on CUDA");
}

}  // namespace

std::shared_ptr<const PackedState> pack(Call& call, const WeightSet& /*source*/,
                                        const PackedState& /*form*/) {
  refuse(call);
}

int64_t bytes_of(const PackedState& /*weights*/) {
  return 0;
}

CacheCounts cache_counts(Call& call, const PackedState& /*weights*/) {
  refuse(call);
}

std::shared_ptr<const PackedLayer> pack_layer(Call& call, const WeightsInPlace& /*source*/,
                                              const Placement& /*placement*/) {
  refuse(call);
}

int64_t bytes_of(const PackedLayer& /*layer*/) {
  return 0;
}

CacheCounts cache_counts(Call& call, const PackedLayer& /*layer*/) {
  refuse(call);
}

LentMatrices matrices_of(const PackedLayer& /*layer*/, const Placement& /*placement*/) {
  return {};
}

void moe(Call& call, const PackedLayer& /*layer*/, const Batch& /*batch*/) {
  refuse(call);
}

void moe_backward(Call& call, const PackedLayer& /*layer*/, const BackwardBatch& /*batch*/) {
  refuse(call);
}

void moe_on_frozen(Call& call, const WeightsInPlace& /*layer*/, const Batch& /*batch*/) {
  refuse(call);
}

void moe_backward_on_frozen(Call& call, const WeightsInPlace& /*layer*/,
                            const BackwardBatch& /*batch*/) {
  refuse(call);
}

void linear_on_frozen(Call& call, const LinearArguments& /*given*/, const Tensor& /*out*/) {
  refuse(call);
}

void linear_backward_on_frozen(Call& call, const LinearArguments& /*given*/,
                               const ConstTensor& /*grad*/, const LinearGradients& /*out*/) {
  refuse(call);
}

}  // namespace halmoe::internal::cuda
