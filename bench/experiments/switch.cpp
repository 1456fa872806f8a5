#include "bench/experiments/switch.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "runtime/src/core/executor.h"

namespace halmoe::bench {
namespace {

struct Recording {
  std::mutex mutex;
  /// The elements that all the launches of each kind had.
  std::map<std::string, std::int64_t> elements;
};

Recording& recording() {
  static Recording instance;
  return instance;
}

}  // namespace

Launch::Launch(const void* executor)
    : text_(std::to_string(static_cast<const internal::Executor*>(executor)->threads())) {}

void Launch::add(const halide_buffer_t* buffer) {
  text_ += '\n';
  for (int axis = 0; axis < buffer->dimensions; ++axis) {
    text_ += std::to_string(buffer->dim[axis].extent) + ' ';
  }
  elements_ += static_cast<std::int64_t>(buffer->number_of_elements());
}

void Launch::add(double scalar) {
  text_ += '\n' + std::to_string(scalar);
}

void Launch::record() const {
  const std::scoped_lock lock(recording().mutex);
  recording().elements[text_] += elements_;
}

/// Ends a recording, and returns the kind of launch that handled the most.
extern "C" const char* halmoe_typical_launch() {
  static std::string typical;
  auto& elements = recording().elements;
  if (elements.empty()) return "";
  typical = std::ranges::max_element(elements, {}, [](auto& kind) { return kind.second; })->first;
  elements.clear();
  return typical.c_str();
}

}  // namespace halmoe::bench
