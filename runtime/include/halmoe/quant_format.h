// GGUF's block formats.
#pragma once

#include <cstdint>
#include <string_view>

namespace halmoe {

/// All are read. `quantize` writes the first three, whose blocks hold 32 values; the others' hold
/// 256.
enum class QuantFormat : std::uint8_t { q8_0, q4_0, mxfp4, q4_k, q5_k, q6_k };

/// Such as "q4_k".
std::string_view name_of(QuantFormat format);

}  // namespace halmoe
