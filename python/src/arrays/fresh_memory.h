// Large results that have just been allocated.
#pragma once

#include <sys/mman.h>

#include <cstdint>

#include "halmoe/tensor.h"

namespace halmoe::python {

/// Asks for huge pages under a dense tensor that is about to be written whole, as NumPy does for
/// its arrays and PyTorch does not. Faulting in a weight gradient 4 KiB at a time takes about as
/// long as computing it.
inline Tensor with_huge_pages(const Tensor& fresh) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  std::size_t bytes = size_of(fresh.dtype());
  for (const std::int64_t size : fresh.shape()) bytes *= size;
  if (fresh.device().type == DeviceType::cpu && bytes >= 2 * kHugePage) {
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(fresh.data()) % kHugePage;
    // Only advice: the result is the same if it fails.
    madvise(static_cast<std::byte*>(fresh.data()) + skipped,
            (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
  return fresh;
}

}  // namespace halmoe::python
