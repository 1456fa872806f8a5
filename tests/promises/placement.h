// Memory between inaccessible pages. Sanitizers do not see inside generated code, but this does.
#pragma once

#include "tests/promises/operation.h"

namespace halmoe::test {

/// The end of a block that touches an inaccessible page.
enum class Edge : std::uint8_t { low, high };

/// From its lowest element to its highest. Empty if that is too much to fill.
std::span<std::byte> memory_under(const Array& array);

/// Zeros, which take memory only where they are written.
Array lazy_zeros(DType dtype, const Dims& shape, const Dims& strides = {}, Edge edge = Edge::high);

/// The same values under any strides. Gaps between the elements are poisoned, unless vast.
Array placed(const Array& values, const Dims& strides, Edge edge);

/// Whether the gaps are still poisoned. The elements are lost.
bool has_untouched_gaps(const Array& placed);

/// Places every tensor under strides that keep its elements apart: permuted, padded, spaced out or
/// reversed.
Arguments placed_at_random(Dice& dice, Arguments arguments, Edge edge);

/// Poisoned blocks, as near the edge as their alignment allows. It refuses 256 MiB and more.
Allocator guarded_allocator(Edge edge);

}  // namespace halmoe::test
