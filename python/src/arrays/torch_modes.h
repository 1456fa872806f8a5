// PyTorch's tracers and modes, none of which sees what the module does with a tensor's memory.
#pragma once

#include <vector>

#include "python/src/arrays/frameworks.h"

namespace halmoe::python {

/// What is active on this thread. PyTorch must have been imported.
struct TorchModes {
  /// The name of what is recording operations, if anything is. It would record a constant.
  const char* tracer = nullptr;
  /// Whether a tensor may carry a forward-mode tangent.
  bool has_dual_level = false;

  static TorchModes now();
};

/// While it lives, PyTorch makes ordinary tensors, whatever mode or transform is active.
class TorchModesOff {
 public:
  TorchModesOff();
  TorchModesOff(const TorchModesOff&) = delete;
  TorchModesOff& operator=(const TorchModesOff&) = delete;
  ~TorchModesOff();

 private:
  std::vector<nb::object> guards_;
};

/// `torch._C`, which alone can say what is active.
nb::handle torch_core();

/// Whether this thread's set of dispatch keys, "included" or "excluded", has the key `name`.
bool has_dispatch_key(const char* set, const char* name);

}  // namespace halmoe::python
