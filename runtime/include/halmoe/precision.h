/// @file
/// How far the layer may trade accuracy for speed.
#pragma once

#include <cstdint>

namespace halmoe {

/// The narrowest type to which activations may be rounded before a product. It permits and does
/// not demand, so the result depends on the CPU. Weights keep their values, and sums stay float32.
enum class Precision : std::uint8_t {
  float32,   ///< Activations keep the accuracy of float32.
  bfloat16,  ///< Lets matrix units and dot products multiply. Subnormals may flush.
  int8,      ///< As bfloat16, and integer products under quantised weights.
};

}  // namespace halmoe
