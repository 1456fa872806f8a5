// StableHLO's scatter and gather, an element at a time. The results are exact, in the data's type.
#pragma once

#include "tests/reference/array.h"

namespace halmoe::reference {

Array xla_scatter(const Array& dst, const Array& index, const Array& src,
                  const XlaScatterOptions& options);
Array xla_gather(const Array& src, const Array& index, const XlaGatherOptions& options);

}  // namespace halmoe::reference
