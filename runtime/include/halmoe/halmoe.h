/// @file
/// All of halmoe. docs/api.md gives the rules that every operation follows.
#pragma once

#include "halmoe/activation.h"
#include "halmoe/context.h"
#include "halmoe/dtype.h"
#include "halmoe/error.h"
#include "halmoe/gradients.h"
#include "halmoe/layer.h"
#include "halmoe/linear.h"
#include "halmoe/matmul.h"
#include "halmoe/packed_weights.h"
#include "halmoe/plan.h"
#include "halmoe/precision.h"
#include "halmoe/quant_format.h"
#include "halmoe/quantized.h"
#include "halmoe/route.h"
#include "halmoe/routing.h"
#include "halmoe/tensor.h"
#include "halmoe/unpack.h"
#include "halmoe/weights.h"
#include "halmoe/xla.h"
