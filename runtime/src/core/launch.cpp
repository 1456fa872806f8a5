#include "runtime/src/core/launch.h"

#include <stdexcept>
#include <string>

namespace halmoe::internal {

void missing_variant(const char* kernel) {
  throw std::logic_error(std::string("halmoe: no variant was built of the kernel ") + kernel);
}

// The only part of a Halide runtime that our kernels call, under the name that the build gives it.
extern "C" int halmoe_do_par_for(void* user_context, halide_task_t task, int first, int count,
                                 uint8_t* closure) {
  const auto& executor = *static_cast<const Executor*>(user_context);
  Executor inner = executor.serial();
  try {
    executor.parallel(count,
                      [&](int64_t i, int) { task(&inner, first + static_cast<int>(i), closure); });
  } catch (const Interrupted&) {
    // Generated code cannot be unwound. Its other parallel loops end at once, and `launch` throws.
    return 0;
  }
  return 0;
}

}  // namespace halmoe::internal
