#include "integrations/ggml/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ggml-impl.h"

namespace halmoe::ggml {
namespace {

std::span<std::byte> pages_within(void* memory, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (std::align(page, page, memory, bytes) == nullptr) return {};
  return {static_cast<std::byte*>(memory), bytes / page * page};
}

/// The rest of the first line that starts with `key`.
std::optional<std::string> entry_of(const std::filesystem::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return std::nullopt;
}

/// /proc counts in KiB.
std::optional<std::size_t> bytes_in_proc(const char* path, std::string_view key) {
  const std::optional<std::string> entry = entry_of(path, key);
  return entry ? std::optional(std::stoull(*entry) << 10) : std::nullopt;
}

void lock(void* memory, std::size_t bytes) {
  static std::atomic_flag has_warned;
  if (mlock2(memory, bytes, MLOCK_ONFAULT) == 0 || has_warned.test_and_set()) return;
  GGML_LOG_WARN("halmoe: cannot lock the packed weights in memory: %s; raise `ulimit -l`\n",
                std::strerror(errno));
}

}  // namespace

void ask_for_huge_pages(void* memory, std::size_t bytes) {
  const std::span pages = pages_within(memory, bytes);
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

void release_pages(void* memory, std::size_t bytes) {
  const std::span pages = pages_within(memory, bytes);
  munlock(pages.data(), pages.size());
  madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

void lock_pages(void* memory, std::size_t bytes) {
  const std::span pages = pages_within(memory, bytes);
  lock(pages.data(), pages.size());
}

Allocator locking_allocator() {
  // Locks do not nest, so each block has pages of its own.
  return {.allocate = [](std::size_t bytes, std::size_t /*alignment*/) -> void* {
            void* block =
                mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (block == MAP_FAILED) return nullptr;
            ask_for_huge_pages(block, bytes);
            lock(block, bytes);
            return block;
          },
          .deallocate = munmap};
}

bool host_locks_memory() {
  constexpr std::size_t kMoreThanSecrets = 1 << 20;  // Libraries lock a few pages for their keys.
  return bytes_in_proc("/proc/self/status", "VmLck:") >= kMoreThanSecrets;
}

std::size_t available_memory() {
  std::size_t bytes = bytes_in_proc("/proc/meminfo", "MemAvailable:").value_or(SIZE_MAX);
  std::filesystem::path group = "/sys/fs/cgroup";
  const std::filesystem::path own = entry_of("/proc/self/cgroup", "0::").value_or("/");
  for (const std::filesystem::path& name : own) {
    group /= name.relative_path();
    const std::string limit = entry_of(group / "memory.max", "").value_or("max");
    if (limit == "max") continue;
    const std::size_t used = std::stoull(entry_of(group / "memory.stat", "anon ").value_or("0"));
    bytes = std::min<std::size_t>(bytes, std::max<std::size_t>(std::stoull(limit), used) - used);
  }
  return bytes;
}

}  // namespace halmoe::ggml
