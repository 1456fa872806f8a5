#include "tests/promises/placement.h"

#include <sys/mman.h>
#include <unistd.h>

#include <numeric>

namespace halmoe::test {
namespace {

constexpr int kPoison = 0xff;
constexpr int64_t kMostPoisonedBytes = int64_t{1} << 28;

int64_t whole_pages(int64_t bytes) {
  return (bytes + getpagesize() - 1) / getpagesize() * getpagesize();
}

std::byte* map_guarded(int64_t bytes, Edge edge, int64_t alignment) {
  const int64_t usable = whole_pages(bytes);
  void* all = mmap(nullptr, usable + 2 * getpagesize(), PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (all == MAP_FAILED) throw std::bad_alloc();
  std::byte* const first = static_cast<std::byte*>(all) + getpagesize();
  if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  return edge == Edge::low ? first : first + (usable - bytes) / alignment * alignment;
}

void unmap_guarded(void* block, int64_t bytes) {
  const auto into_page = static_cast<int64_t>(reinterpret_cast<uintptr_t>(block) % getpagesize());
  munmap(static_cast<std::byte*>(block) - into_page - getpagesize(),
         whole_pages(bytes) + 2 * getpagesize());
}

/// The memory under a tensor that is not empty.
struct Reach {
  int64_t bytes_before_origin = 0;
  int64_t bytes;

  explicit Reach(const ConstTensor& tensor) : bytes(size_of(tensor.dtype())) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t span =
          (tensor.shape()[axis] - 1) * tensor.strides()[axis] * size_of(tensor.dtype());
      bytes += std::abs(span);
      bytes_before_origin -= std::min<int64_t>(span, 0);
    }
  }
};

Dims draw_strides(Dice& dice, const Dims& shape, bool has_dense_rows) {
  std::vector<int> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (!has_dense_rows && dice.one_in(3) && shape.size() > 1)
    std::swap(inner_first[0], inner_first[1]);
  if (!has_dense_rows && dice.one_in(6)) dice.shuffle(inner_first);
  const bool is_dense = dice.one_in(2);
  Dims strides = shape;
  int64_t taken = 1;
  for (const int axis : inner_first) {
    const int64_t stride = taken + (is_dense ? 0 : dice.pick({0, 0, 1, 3}));
    strides[axis] = dice.one_in(8) ? -stride : stride;
    taken = stride * shape[axis];
  }
  if (has_dense_rows) strides[shape.size() - 1] = 1;
  return strides;
}

}  // namespace

std::span<std::byte> memory_under(const Array& array) {
  if (array.size() == 0) return {};
  const Reach reach(array);
  if (reach.bytes >= kMostPoisonedBytes) return {};
  return {static_cast<std::byte*>(array.data()) - reach.bytes_before_origin,
          static_cast<std::size_t>(reach.bytes)};
}

Array lazy_zeros(DType dtype, const Dims& shape, const Dims& strides, Edge edge) {
  const Tensor nowhere(nullptr, dtype, shape, strides);
  if (reference::count_of(shape) == 0) return {nullptr, nowhere};
  const Reach reach(nowhere);
  std::byte* const lowest = map_guarded(reach.bytes, edge, 1);
  const auto release = [bytes = reach.bytes](std::byte* block) { unmap_guarded(block, bytes); };
  return {std::shared_ptr<std::byte>(lowest, release),
          Tensor(lowest + reach.bytes_before_origin, dtype, shape, strides)};
}

Array placed(const Array& values, const Dims& strides, Edge edge) {
  Array array = lazy_zeros(values.dtype(), values.shape(), strides, edge);
  const std::span<std::byte> memory = memory_under(array);
  if (!memory.empty()) std::memset(memory.data(), kPoison, memory.size());
  copy_elements(values, array);
  return array;
}

bool has_untouched_gaps(const Array& placed) {
  copy_elements(Array(placed.dtype(), placed.shape()), placed);
  const std::span<std::byte> memory = memory_under(placed);
  return std::ranges::count(memory, std::byte{kPoison}) == std::ssize(memory);
}

Arguments placed_at_random(Dice& dice, Arguments arguments, Edge edge) {
  for (auto* tensor : arguments.tensors()) {
    auto& [name, array] = *tensor;
    array = placed(array, draw_strides(dice, array.shape(), arguments.is_blocks(name)), edge);
  }
  return arguments;
}

Allocator guarded_allocator(Edge edge) {
  return {.allocate = [edge](std::size_t bytes, std::size_t alignment) -> void* {
            if (bytes >= kMostPoisonedBytes) return nullptr;
            return std::memset(map_guarded(bytes, edge, alignment), kPoison, bytes);
          },
          .deallocate = unmap_guarded};
}

}  // namespace halmoe::test
