// The CPU's bfloat16 arithmetic. It has a file of its own so that tests can link another in its
// place.
#pragma once

#include "layouts/features.h"

namespace halmoe::internal::platform {

struct MatrixUnits {
  layouts::Features features = layouts::Features::baseline;
  /// vdpbf16ps has twice the rate of float32 on AMD's cores, and two thirds of it on Intel's.
  bool has_fast_dot_products = false;
};

MatrixUnits matrix_units();

/// Linux kills a process that uses AMX without asking first. It refuses if it is too old, or if a
/// thread's signal stack is too small for the tiles.
bool is_tile_state_granted();

}  // namespace halmoe::internal::platform
