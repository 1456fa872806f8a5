// GGUF's block formats, a value at a time.
#pragma once

#include <array>

#include "tests/reference/array.h"

namespace halmoe::reference {

inline constexpr std::array kBlockFormats{
    QuantFormat::q8_0,   QuantFormat::q4_0,    QuantFormat::mxfp4,   QuantFormat::q4_k,
    QuantFormat::q5_k,   QuantFormat::q6_k,    QuantFormat::q4_1,    QuantFormat::q5_0,
    QuantFormat::q5_1,   QuantFormat::q2_k,    QuantFormat::q3_k,    QuantFormat::iq4_nl,
    QuantFormat::iq4_xs, QuantFormat::iq3_s,   QuantFormat::iq3_xxs, QuantFormat::iq2_s,
    QuantFormat::iq2_xs, QuantFormat::iq2_xxs, QuantFormat::iq1_m,   QuantFormat::iq1_s};

int values_in_block(QuantFormat format);

/// Any levels, under block scales that keep the values small.
Array random_blocks(Random& random, QuantFormat format, const Dims& shape);

/// Changes the scales of arbitrary blocks to such ones.
void shrink_scales(const Array& bytes, QuantFormat format);

Array dequantize(const Array& bytes, QuantFormat format, const Dims& shape);

}  // namespace halmoe::reference
