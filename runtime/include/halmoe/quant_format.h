/// @file
/// The formats of quantised weights.
#pragma once

#include <cstdint>
#include <string_view>

namespace halmoe {

/// How quantised weights are stored. fp8, nvfp4, int4 and int8 keep their scales in arrays of their
/// own, as safetensors checkpoints do. The others are GGUF's blocks, and mxfp4 comes in both forms.
enum class QuantFormat : std::uint8_t {
  q8_0,     ///< Blocks of 32, at 8.5 bits a value.
  q4_0,     ///< Blocks of 32, at 4.5 bits a value.
  mxfp4,    ///< Blocks of 32, at 4.25 bits a value.
  q4_k,     ///< Blocks of 256, at 4.5 bits a value.
  q5_k,     ///< Blocks of 256, at 5.5 bits a value.
  q6_k,     ///< Blocks of 256, at 6.5625 bits a value.
  q4_1,     ///< Blocks of 32, at 5 bits a value.
  q5_0,     ///< Blocks of 32, at 5.5 bits a value.
  q5_1,     ///< Blocks of 32, at 6 bits a value.
  q2_k,     ///< Blocks of 256, at 2.625 bits a value.
  q3_k,     ///< Blocks of 256, at 3.4375 bits a value.
  iq4_nl,   ///< Blocks of 32, at 4.5 bits a value.
  iq4_xs,   ///< Blocks of 256, at 4.25 bits a value.
  fp8,      ///< e4m3fn values, with a scale for each block of rows and columns.
  nvfp4,    ///< e2m1 codes, with a scale for every 16 and one for the matrix.
  int4,     ///< 4-bit integers, with a scale and a zero for each group.
  int8,     ///< 8-bit integers, with a scale and a zero for each group.
  iq3_s,    ///< Blocks of 256 with a codebook, at 3.4375 bits a value.
  iq3_xxs,  ///< Blocks of 256 with a codebook, at 3.0625 bits a value.
  iq2_s,    ///< Blocks of 256 with a codebook, at 2.5625 bits a value.
  iq2_xs,   ///< Blocks of 256 with a codebook, at 2.3125 bits a value.
  iq2_xxs,  ///< Blocks of 256 with a codebook, at 2.0625 bits a value.
  iq1_m,    ///< Blocks of 256 with a codebook, at 1.75 bits a value.
  iq1_s,    ///< Blocks of 256 with a codebook, at 1.5625 bits a value.
};

/// The name of a format, such as "q4_k".
std::string_view name_of(QuantFormat format);

}  // namespace halmoe
