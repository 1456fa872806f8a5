// Whether strided views share memory. Views that only interleave, such as two column ranges of one
// matrix, do not. The exact question is NP-hard, so a very intricate case counts as an overlap.
#pragma once

#include "halmoe/tensor.h"

namespace halmoe::internal {

bool may_overlap(const ConstTensor& a, const ConstTensor& b);
bool may_overlap_itself(const ConstTensor& tensor);

}  // namespace halmoe::internal
