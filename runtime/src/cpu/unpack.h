// Packed weights back into floats, or into codes and scales.
#pragma once

#include "halmoe/unpack.h"
#include "runtime/src/cpu/matmul/weights/packed_matrices.h"

namespace halmoe::internal::cpu {

std::optional<UnpackedLayout> unpacked_layout(const PackedMatrices& w);
void unpack(Call& call, const PackedMatrices& w, const Tensor& out);
void unpack(const Call& call, const PackedMatrices& w, const UnpackedLayout& layout,
            const UnpackedPlanes& out);

}  // namespace halmoe::internal::cpu
