// The threads, memory and instruction set that operations run with.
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

/// The first three are x86-64's, and neon is 64-bit Arm's.
enum class Isa : std::uint8_t { baseline, avx2, avx512, neon };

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

 private:
  friend internal::Access;
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace halmoe
