/// @file
/// The threads, memory, instruction set and CUDA stream that operations run with.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

/// The C++ interface.
namespace halmoe {

namespace internal {
struct Access;
}

/// The library's release, as "major.minor.patch".
std::string_view version();

/// An instruction set that kernels are built for.
///
/// x86-64's, lowest first, are baseline, avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16 and amx.
/// The dot products of bfloat16 are slower than float32 on Intel's cores, so there a Context takes
/// them only if its cap names them. 64-bit Arm's are neon and neon_dot.
enum class Isa : std::uint8_t {
  baseline,     ///< Any x86-64 CPU.
  avx2,         ///< x86-64 with AVX2.
  avx512,       ///< x86-64 with AVX-512.
  neon,         ///< Any 64-bit Arm CPU.
  avx512_bf16,  ///< AVX-512 with dot products of bfloat16.
  amx,          ///< AVX-512 with Intel's matrix units.
  avx512_vnni,  ///< AVX-512 with dot products of bytes.
  neon_dot,     ///< 64-bit Arm with dot products of bytes.
  avx_vnni      ///< AVX2 with dot products of bytes.
};

/// The name of an instruction set, such as "avx2".
std::string_view name_of(Isa isa);

/// The instruction sets that this build holds and this machine runs, lowest first.
std::vector<Isa> available_isas();

/// The caller's thread pool. It calls task(0) to task(count - 1), in any order and on any threads,
/// and returns when all have returned. Tasks neither throw nor wait for each other. halmoe never
/// nests these calls.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

/// The caller's source of memory. Give both functions or neither.
struct Allocator {
  /// Returns `bytes` of memory at that alignment. It returns null, or throws std::bad_alloc, if
  /// there is none.
  std::function<void*(std::size_t bytes, std::size_t alignment)> allocate;
  /// Takes back a block that `allocate` gave, with the size that was asked for.
  std::function<void(void* memory, std::size_t bytes)> deallocate;
};

/// The most threads that a Context may have.
inline constexpr int kMaxThreads = 4096;

/// How to make a Context.
struct ContextOptions {
  /// The most threads that a call uses. 0 takes HALMOE_NUM_THREADS, or else the CPUs that this
  /// process may use.
  int num_threads = 0;
  /// The caller's threads. With it, halmoe starts none and asks for up to num_threads tasks.
  ParallelFor parallel_for;
  /// Where workspace, plans and packed weights come from, in place of the ordinary heap.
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

/// The threads, workspace and instruction set that every operation takes as its first argument. It
/// serves one call at a time, and keeps its workspace between calls.
class Context {
 public:
  /// A context with the default options.
  Context();
  /// A context with these options.
  explicit Context(const ContextOptions& options);
  /// Takes over the threads and workspace of `other`.
  Context(Context&& other) noexcept;
  /// Frees its own threads and workspace, and takes over those of `other`.
  Context& operator=(Context&& other) noexcept;
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  /// The most threads that a call uses.
  [[nodiscard]] int num_threads() const;
  /// The instruction set in use.
  [[nodiscard]] Isa isa() const;
  /// The memory that it keeps between calls.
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
