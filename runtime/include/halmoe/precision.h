/// @file
/// How far the layer may trade accuracy for speed.
#pragma once

#include <cstdint>

namespace halmoe {

/// The narrowest type to which activations may be rounded before a product. It permits and does
/// not demand, so results depend on the CPU. Quantised weights may be rounded too, but never sums.
enum class Precision : std::uint8_t {
  float32,   ///< Activations keep the accuracy of float32.
  bfloat16,  ///< Lets matrix units and dot products multiply. Subnormals may flush.
  int8,      ///< As bfloat16, and integer products under quantised weights.
};

}  // namespace halmoe
