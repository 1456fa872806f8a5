#include "runtime/src/cuda/queue.h"

#include "layouts/cuda_sizes.h"

namespace halmoe::internal::cuda {
namespace {

Allocator driver_allocator(const Driver& api, const Checker& check, void* context, void* stream) {
  // Some virtual GPUs have no memory pools, and so no allocation in stream order.
  int has_pools = 0;
  api.expect(check, api.device_attribute(&has_pools, kMemoryPoolsSupported, check.device().index),
             "open the device");
  const auto allocate = [&api, check, stream, has_pools](std::size_t bytes,
                                                         std::size_t /*alignment*/) {
    void* block = nullptr;
    const int status =
        has_pools != 0 ? api.allocate(&block, bytes, stream) : api.allocate_now(&block, bytes);
    api.expect(check, status, "allocate");
    return block;
  };
  // A Plan may be dropped on a thread that has no context.
  const auto deallocate = [&api, context, stream, has_pools](void* block, std::size_t /*bytes*/) {
    if (api.push_context(context) != 0) return;
    if (has_pools != 0) {
      api.deallocate(block, stream);
    } else {
      api.synchronize_context();  // Kernels that use the block may still be queued.
      api.deallocate_now(block);
    }
    void* popped = nullptr;
    api.pop_context(&popped);
  };
  return {.allocate = allocate, .deallocate = deallocate};
}

}  // namespace

Queue::Queue(Call& call)
    : call_(call),
      api_(driver(check())),
      scope_(api_, check()),
      allocator_(call.cuda().allocator) {}

int Queue::attribute(int name) const {
  int value = 0;
  expect(api_.device_attribute(&value, name, check().device().index), "open the device");
  return value;
}

layouts::cuda::TensorUnit Queue::tensor_unit() const {
  using enum layouts::cuda::TensorUnit;
  // Later cards than Hopper have no `wgmma`.
  const int capability = 10 * attribute(kMajorCapability) + attribute(kMinorCapability);
  if (capability < 80) return none;
  return std::min(capability == 90 ? wgmma : mma, call_.cuda().best_unit);
}

Memory Queue::allocate(int64_t bytes) {
  if (!allocator_) {
    allocator_ = or_memory_error(check(), [&] {
      return std::make_shared<Allocator>(
          driver_allocator(api_, check(), scope_.context(), call_.cuda().stream));
    });
  }
  Memory block(check(), allocator_, bytes);
  check().require(reinterpret_cast<std::uintptr_t>(block.data()) % layouts::cuda::kVectorBytes == 0,
                  "cuda_allocator gave ", block.data(), ", which is not aligned as it was asked");
  return block;
}

std::byte* Queue::next_block(int64_t bytes) {
  if (blocks_taken_ == workspace_.size()) {
    or_memory_error(check(), [&] { workspace_.emplace_back(); });
  }
  Memory& block = workspace_[blocks_taken_++];
  if (block.bytes() < bytes) block = allocate(bytes);
  return block.data();
}

ConstTensor Queue::read_back(const ConstTensor& tensor) {
  if (element_count(tensor.shape()) == 0) return {nullptr, tensor.dtype(), tensor.shape()};
  Range reach{0, size_of(tensor.dtype())};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t last = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (last < 0 ? reach.begin : reach.end) += last * size_of(tensor.dtype());
  }
  std::byte* host = call_.scratch(reach.size()).data();
  const std::byte* first = static_cast<const std::byte*>(tensor.data()) + reach.begin;
  void* stream = call_.cuda().stream;
  api_.expect(check(), api_.copy_to_host(host, first, reach.size(), stream), "read indices back");
  api_.expect(check(), api_.synchronize(stream), "read indices back");
  return {host - reach.begin, tensor.dtype(), tensor.shape(), tensor.strides()};
}

}  // namespace halmoe::internal::cuda
