#include "halmoe/context.h"

#include <atomic>

#include "runtime/src/core/call.h"
#include "runtime/src/core/machine.h"
#include "runtime/src/platform/environment.h"
#include "runtime/src/platform/thread_pool.h"

namespace halmoe {

using internal::Checker;

struct Context::State {
  int threads = 1;
  internal::InstructionSet instructions{};
  internal::platform::ThreadPool pool;
  ParallelFor parallel_for;
  std::shared_ptr<const Allocator> allocator;
  std::vector<internal::Memory> workspace;
  internal::CudaSettings cuda;
  std::atomic<bool> is_busy{false};
};

namespace {

constexpr Checker kCheck("Context");

internal::Access::ContextState& state_of(const Context& context, const Checker& check) {
  const auto& state = internal::Access::state(context);
  check.require(state != nullptr, "the Context has been moved from");
  return *state;
}

bool default_check() {
  const std::string_view value = internal::platform::environment_variable("HALMOE_CHECK");
  kCheck.require(value.empty() || value == "0" || value == "1", "HALMOE_CHECK is '", value,
                 "', but must be 0 or 1");
  return value == "1";
}

layouts::cuda::TensorUnit allowed_tensor_unit() {
  using enum layouts::cuda::TensorUnit;
  const std::string_view value = internal::platform::environment_variable("HALMOE_TENSOR_CORES");
  if (value == "none") return none;
  if (value == "mma") return mma;
  kCheck.require(value.empty() || value == "wgmma", "HALMOE_TENSOR_CORES is '", value,
                 "', but must be wgmma, mma or none");
  return wgmma;
}

}  // namespace

std::string_view version() {
  return HALMOE_VERSION;
}

Context::Context() : Context(ContextOptions{}) {}

Context::Context(const ContextOptions& options) {
  kCheck.require(options.num_threads >= 0 && options.num_threads <= kMaxThreads, "num_threads is ",
                 options.num_threads, ", but must be from 0 to ", kMaxThreads);
  const Allocator& allocator = options.allocator;
  kCheck.require(!allocator.allocate == !allocator.deallocate,
                 "allocator needs both allocate and deallocate");
  const Allocator& on_device = options.cuda_allocator;
  kCheck.require(!on_device.allocate == !on_device.deallocate,
                 "cuda_allocator needs both allocate and deallocate");
  state_ = internal::or_memory_error(kCheck, [&] {
    auto state = std::make_unique<State>();
    state->threads =
        options.num_threads > 0 ? options.num_threads : internal::default_num_threads();
    state->instructions = internal::choose_isa(options.max_isa);
    state->allocator =
        std::make_shared<Allocator>(allocator.allocate ? allocator : internal::default_allocator());
    state->cuda = {
        .stream = options.cuda_stream,
        .allocator = on_device.allocate ? std::make_shared<Allocator>(on_device) : nullptr,
        .checks_indices = options.check ? *options.check : default_check(),
        .best_unit = allowed_tensor_unit()};
    state->parallel_for = options.parallel_for;
    if (!state->parallel_for) {
      state->parallel_for = std::bind_front(&internal::platform::ThreadPool::run, &state->pool);
    }
    return state;
  });
}

Context::Context(Context&& other) noexcept = default;
Context& Context::operator=(Context&& other) noexcept = default;
Context::~Context() = default;

int Context::num_threads() const {
  return state_of(*this, kCheck).threads;
}

Isa Context::isa() const {
  return state_of(*this, kCheck).instructions.isa;
}

std::size_t Context::workspace_bytes() const {
  std::size_t bytes = 0;
  for (const internal::Memory& block : state_of(*this, kCheck).workspace) bytes += block.bytes();
  return bytes;
}

void Context::release_workspace() {
  const internal::Call exclusive(*this, kCheck);
  state_->workspace.clear();
}

void Context::set_cuda_stream(void* stream) {
  const internal::Call exclusive(*this, kCheck);
  state_->cuda.stream = stream;
}

namespace internal {

Call::Call(Context& context, const Checker& check)
    : check_(check),
      state_(state_of(context, check)),
      executor_(state_.instructions.features, state_.threads, state_.parallel_for) {
  check.require(!state_.is_busy.exchange(true, std::memory_order_acquire),
                "the Context is serving another call; give each thread its own");
}

Call::~Call() {
  state_.is_busy.store(false, std::memory_order_release);
}

Isa Call::isa() const {
  return state_.instructions.isa;
}

const CudaSettings& Call::cuda() const {
  return state_.cuda;
}

Memory Call::allocate(int64_t bytes) const {
  return {check_, state_.allocator, bytes};
}

std::byte* Call::next_block(int64_t bytes) {
  if (blocks_taken_ == state_.workspace.size()) {
    or_memory_error(check_, [&] { state_.workspace.emplace_back(); });
  }
  Memory& block = state_.workspace[blocks_taken_++];
  if (block.bytes() < bytes) {
    block = {};  // First, so that the two are never held at once.
    block = allocate(bytes);
  }
  return block.data();
}

}  // namespace internal
}  // namespace halmoe
