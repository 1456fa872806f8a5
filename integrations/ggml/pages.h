// What the back end asks of the system about memory.
#pragma once

#include <cstddef>

#include "halmoe/context.h"

namespace halmoe::ggml {

// These three act on the whole pages within the bytes.
void ask_for_huge_pages(void* memory, std::size_t bytes);
void release_pages(void* memory, std::size_t bytes);
/// As in llama.cpp, a refusal is only a warning.
void lock_pages(void* memory, std::size_t bytes);

/// Its blocks stay in RAM.
Allocator locking_allocator();

/// Whether the process has locked a model's worth of memory. ggml does not pass `--mlock` on, but
/// llama.cpp has locked the embedding by the time that anything is packed.
bool host_locks_memory();

/// What can be allocated without swapping, within the limits of the process's cgroup (version 2).
std::size_t available_memory();

}  // namespace halmoe::ggml
