// The CPU's vector instructions.
#pragma once

#include "layouts/features.h"

namespace halmoe::internal::platform {

/// Those that the operating system supports too. matrix_units.h has the rest of the features.
layouts::Features vector_features();

}  // namespace halmoe::internal::platform
