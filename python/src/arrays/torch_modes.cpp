#include "python/src/arrays/torch_modes.h"

#include <optional>
#include <ranges>
#include <string>

namespace halmoe::python {
namespace {

/// What every call asks. The handles live as long as the process.
struct Queries {
  nb::handle core;
  nb::handle is_tracing;
  nb::handle dispatch_modes;
  nb::handle has_function_mode;
  nb::handle has_transform;
  nb::handle forward_ad;
};

const Queries& queries() {
  static std::optional<Queries> found;
  if (!found) {
    const nb::handle core = nb::object(torch()->module.attr("_C")).release();
    const auto find = [&](const char* name) { return nb::object(core.attr(name)).release(); };
    found = {.core = core,
             .is_tracing = find("_is_tracing"),
             .dispatch_modes = find("_len_torch_dispatch_stack"),
             .has_function_mode = find("_is_torch_function_mode_enabled"),
             .has_transform = find("_are_functorch_transforms_active"),
             .forward_ad = nb::module_::import_("torch.autograd.forward_ad").release()};
  }
  return *found;
}

bool has_mode() {
  return nb::cast<int>(queries().dispatch_modes()) > 0 || queries().has_function_mode().is(Py_True);
}

bool has_graph_tracer() {
  const nb::object proxy = torch_core().attr("_TorchDispatchModeKey").attr("PROXY");
  return !torch_core().attr("_get_dispatch_mode")(proxy).is_none() ||
         has_dispatch_key("included", "PreDispatch");
}

}  // namespace

nb::handle torch_core() {
  return queries().core;
}

bool has_dispatch_key(const char* set, const char* name) {
  const std::string query = std::string("_dispatch_tls_is_dispatch_key_") + set;
  return torch_core().attr(query.c_str())(torch_core().attr("DispatchKey").attr(name)).is(Py_True);
}

TorchModes TorchModes::now() {
  static const nb::handle current_level = PyUnicode_InternFromString("_current_level");
  TorchModes modes;
  if (queries().is_tracing().is(Py_True)) modes.tracer = "TorchScript";
  if (has_mode() && has_graph_tracer()) modes.tracer = "make_fx or torch.export";
  modes.has_dual_level = nb::cast<int>(queries().forward_ad.attr(current_level)) >= 0 &&
                         torch_core().attr("_is_fwd_grad_enabled")().is(Py_True);
  return modes;
}

TorchModesOff::TorchModesOff() {
  if (!has_mode() && !queries().has_transform().is(Py_True)) return;
  for (const char* name : {"DisableTorchFunction", "_DisableTorchDispatch", "_DisableFuncTorch"}) {
    guards_.push_back(torch_core().attr(name)());
    guards_.back().attr("__enter__")();
  }
}

TorchModesOff::~TorchModesOff() {
  for (const nb::object& guard : std::views::reverse(guards_)) {
    // Python's C interface, since a destructor must not throw. These guards cannot fail.
    Py_XDECREF(PyObject_CallMethod(guard.ptr(), "__exit__", "OOO", Py_None, Py_None, Py_None));
  }
}

}  // namespace halmoe::python
