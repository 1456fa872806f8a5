// The formats of quantised weights.
#pragma once

#include <cstdint>
#include <string_view>

namespace halmoe {

/// GGUF's block formats, and then those whose scales lie in arrays of their own, as safetensors
/// checkpoints hold them. mxfp4 comes in both forms.
enum class QuantFormat : std::uint8_t {
  q8_0,
  q4_0,
  mxfp4,
  q4_k,
  q5_k,
  q6_k,
  q4_1,
  q5_0,
  q5_1,
  q2_k,
  q3_k,
  iq4_nl,
  iq4_xs,
  fp8,
  nvfp4,
  int4,
};

/// Such as "q4_k".
std::string_view name_of(QuantFormat format);

}  // namespace halmoe
