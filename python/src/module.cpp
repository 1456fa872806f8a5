// halmoe._native. Its functions take every argument by position; the package adds the keywords.

#include <nanobind/stl/string_view.h>

#include "python/src/arrays/torch_library.h"
#include "python/src/operation.h"

namespace halmoe::python {
namespace {

PyObject* python_type_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::type:
      return PyExc_TypeError;
    case ErrorKind::index:
      return PyExc_IndexError;
    case ErrorKind::memory:
      return PyExc_MemoryError;
    case ErrorKind::device:
      return PyExc_RuntimeError;
    default:
      return PyExc_ValueError;
  }
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetString(python_type_of(error.kind()), error.what());
  }
}

std::vector<Bindings::Define>& all_bindings() {
  static std::vector<Bindings::Define> all;
  return all;
}

}  // namespace

Bindings::Bindings(Define define) noexcept {
  all_bindings().push_back(define);
}

}  // namespace halmoe::python

NB_MODULE(_native, module) {
  using namespace halmoe::python;
  // A Plan that another library still holds at exit is no fault to tell users about.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = halmoe::version();
  module.def("use_torch_c_interfaces", [](bool is_on) { uses_torch_c_interfaces() = is_on; });
  for (const Bindings::Define define : all_bindings()) define(module);
}
