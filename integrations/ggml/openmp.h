// halmoe's tasks on ggml's threads.
#pragma once

#include "halmoe/context.h"

namespace halmoe::ggml {

/// ggml's threads are OpenMP's, so a parallel region here runs on them. It always asks for all of
/// them, because libgomp ends the threads that a smaller team leaves out.
ParallelFor on_openmp(int threads);

}  // namespace halmoe::ggml
