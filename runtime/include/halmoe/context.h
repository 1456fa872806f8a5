// The threads, memory, instruction set and CUDA stream that operations run with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace halmoe {

namespace internal {
struct Access;
}

/// "major.minor.patch".
std::string_view version();

/// x86-64's levels, lowest first, are baseline, avx2, avx512, avx512_vnni (dot products of bytes),
/// avx512_bf16 (of bfloat16) and amx (matrix units). The bfloat16 ones are slower than float32 on
/// Intel's cores, so there a Context takes them only if its cap names them. 64-bit Arm's levels are
/// neon and neon_dot (dot products of bytes).
enum class Isa : std::uint8_t {
  baseline,
  avx2,
  avx512,
  neon,
  avx512_bf16,
  amx,
  avx512_vnni,
  neon_dot
};

std::string_view name_of(Isa isa);

/// The instruction sets that this build holds and this machine runs, lowest first.
std::vector<Isa> available_isas();

/// Calls task(0) to task(count - 1), in any order and on any threads, and returns when all have
/// returned. Tasks neither throw nor wait for each other. halmoe never nests these calls.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

/// Workspace, plans and packed weights come from here.
struct Allocator {
  /// Returns null, or throws std::bad_alloc, if there is no memory.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate;
  std::function<void(void* memory, std::size_t bytes)> deallocate;
};

inline constexpr int kMaxThreads = 4096;

struct ContextOptions {
  /// 0 takes HALMOE_NUM_THREADS, or else the CPUs that this process may use.
  int num_threads = 0;
  /// The caller's threads. With it, halmoe starts none and asks for up to num_threads tasks.
  ParallelFor parallel_for;
  Allocator allocator;
  /// The best instruction set to use. Unset takes HALMOE_ISA, or else the best there is. One of
  /// another architecture caps nothing.
  std::optional<Isa> max_isa;
  /// The cudaStream_t or CUstream that operations on device tensors join. Null is the default one.
  void* cuda_stream = nullptr;
  /// Device memory for workspace and plans, on the current device. Workspace goes back as a call
  /// returns, with its kernels still queued, so blocks must be reused in stream order. The default
  /// is cuMemAllocAsync on the stream, or cuMemAlloc on a device without memory pools.
  Allocator cuda_allocator;
  /// Whether to check index values on a device, which waits for the stream. Unset takes
  /// HALMOE_CHECK, or else false. On the CPU they are always checked.
  std::optional<bool> check;
};

/// Serves one call at a time, and keeps its workspace between calls.
class Context {
 public:
  Context();
  explicit Context(const ContextOptions& options);
  Context(Context&& other) noexcept;
  Context& operator=(Context&& other) noexcept;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  [[nodiscard]] int num_threads() const;
  [[nodiscard]] Isa isa() const;
  [[nodiscard]] std::size_t workspace_bytes() const;

  /// Frees the workspace. The next call allocates it again.
  void release_workspace();

  /// Replaces the option `cuda_stream` for later calls.
  void set_cuda_stream(void* stream);

 private:
  friend internal::Access;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halmoe
