// What an expert does between its two matmuls.
#pragma once

#include <cstdint>

namespace halmoe {

enum class Activation : std::uint8_t {
  silu,
  gelu,
  gelu_tanh,
  relu,
  relu2,    ///< relu, squared
  gpt_oss,  ///< (up + 1) * gate * sigmoid(alpha * gate)
};

/// How the rows of `gate_up` divide into gate and up.
enum class Gating : std::uint8_t {
  concat,       ///< H gate rows, then H up rows; gives f(gate) * up
  interleaved,  ///< gate, up, gate, up, ...
  none,         ///< H rows; gives f(.)
};

}  // namespace halmoe
