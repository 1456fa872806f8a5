/// @file
/// What an expert does between its two matmuls.
#pragma once

#include <cstdint>

namespace halmoe {

/// The function f that an expert applies to its gate, or to every row if it has no gate.
enum class Activation : std::uint8_t {
  silu,       ///< x * sigmoid(x)
  gelu,       ///< GELU, by the error function
  gelu_tanh,  ///< GELU, by its tanh approximation
  relu,       ///< max(x, 0)
  relu2,      ///< relu, squared
  gpt_oss,    ///< (up + 1) * gate * sigmoid(alpha * gate)
};

/// How the rows of `gate_up` divide into gate and up.
enum class Gating : std::uint8_t {
  concat,       ///< H gate rows, then H up rows; gives f(gate) * up
  interleaved,  ///< gate, up, gate, up, ...
  none,         ///< H rows; gives f(.)
};

}  // namespace halmoe
