// Dot products of bytes: vpdpbusd, vpmaddubsw or sdot. Activations are rounded to 8 bits. The
// registers hold weights 32 deep by one or two vectors, while every row passes by.
#pragma once

#include "runtime/src/cpu/matmul/path.h"

namespace halmoe::internal::cpu::int8_dot {

extern const MatmulPath kOnBlockPanels;
extern const MatmulPath kOnBlocksInPlace;

}  // namespace halmoe::internal::cpu::int8_dot
