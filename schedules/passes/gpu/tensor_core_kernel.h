// The passes over a matmul for tensor cores, in their order.
#pragma once

#include "schedules/passes/cuda.h"
#include "schedules/passes/gpu/deferred_stores.h"
#include "schedules/passes/gpu/producer_ring.h"
#include "schedules/passes/gpu/product_nest.h"
#include "schedules/passes/gpu/shorten_loop.h"
#include "schedules/passes/gpu/word_instructions.h"

namespace halmoe::schedules::passes {

/// An epilogue's loop, which ends with the tile's rows.
inline constexpr const char* kRowChunkLoop = "row_chunk";

/// What a schedule says that it has built.
struct TensorCoreKernel {
  layouts::cuda::TensorUnit unit;
  int threads;  ///< That multiply.
  int blocks_per_multiprocessor;
  Stages stages;
  /// For each thread of a producer, or 0 if there is none.
  int producer_registers;
  std::string sums;  ///< The one Func that steps leave behind.
  std::function<std::unique_ptr<SelectProduct>(InlinePtx&)> select_product;
  /// A thread's stores for a tile, and how many of them wait for the next tile's steps.
  int stores = 0, deferred_stores = 0;
};

/// It compiles the kernel, so it takes the place of the last passes of other CUDA schedules.
class UseTensorCores : public ir::IRMutator {
 public:
  UseTensorCores(TensorCoreKernel kernel, const Target& target)
      : kernel_(std::move(kernel)), target_(target) {}

  using IRMutator::mutate;

  ir::Stmt mutate(const ir::Stmt& pipeline) override {
    InlinePtx ptx;
    const auto is_sum = [&](const ir::Store* store) {
      return ir::starts_with(store->name, kernel_.sums + ".");
    };
    const auto is_output = [](const ir::Store* store) { return store->param.defined(); };
    ir::Stmt s = ShortenLoop(kStepLoop, is_sum).mutate(pipeline);
    s = ShortenLoop(kRowChunkLoop, is_output).mutate(s);
    const std::unique_ptr<SelectProduct> selection = kernel_.select_product(ptx);
    s = selection->mutate(s);
    require_of_step(selection->products() > 0, "there must be a product", pipeline);
    s = kernel_.deferred_stores > 0
            ? DeferStores(kernel_.stores, kernel_.deferred_stores, ptx).mutate(s)
            : SelectWideStores(ptx).mutate(s);
    s = UseThreadRegisters(kernel_.threads, kernel_.stages, ptx).mutate(s);
    s = SelectWordInstructions(ptx).mutate(s);
    const bool has_producer = kernel_.producer_registers > 0;
    s = has_producer ? ProducerRing(kernel_.stages, kernel_.producer_registers, ptx).mutate(s)
                     : UniformRing(kernel_.stages, kernel_.unit, ptx).mutate(s);
    const int threads = kernel_.threads + (has_producer ? kCopyingThreads : 0);
    return ptx.offload(cuda::finished(s), target_,
                       {kernel_.unit, threads, kernel_.blocks_per_multiprocessor});
  }

 private:
  TensorCoreKernel kernel_;
  Target target_;
};

}  // namespace halmoe::schedules::passes
