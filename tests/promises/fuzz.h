// Arbitrary calls, for libFuzzer and for a seeded test.
#pragma once

#include "tests/promises/verdict.h"

namespace halmoe::test {

/// Draws a valid call, and spoils up to three of its shapes, strides, dtypes, options and indices.
/// It must end in the reference's result, or in an Error with the outputs untouched.
Outcome fuzz(const Operation& operation, Isa isa, Dice& dice);

}  // namespace halmoe::test
