#include "python/src/frameworks.h"

#include <optional>

#include "halmoe/error.h"

namespace halmoe::python {
namespace {

// Caches here are filled under the GIL. A static initialiser would hold its lock across an import,
// which releases the GIL, and so could deadlock.
using DTypeCache = std::array<nb::handle, static_cast<std::size_t>(DType::c128) + 1>;

Framework describe(nb::object module, const char* array_type) {
  const nb::handle type = nb::object(module.attr(array_type)).release();
  const nb::handle empty = nb::object(module.attr("empty")).release();
  return {.module = module.release(), .array_type = type, .empty = empty};
}

nb::object numpy_dtype(DType dtype) {
  if (dtype != DType::bf16) return numpy().module.attr("dtype")(name_of(dtype).data());
  try {
    return numpy().module.attr("dtype")(nb::module_::import_("ml_dtypes").attr("bfloat16"));
  } catch (const nb::python_error&) {
    throw Error(ErrorKind::type, "a bfloat16 NumPy array needs the ml_dtypes package");
  }
}

nb::handle dtype_object(bool is_torch, DType dtype) {
  static std::array<DTypeCache, 2> caches;
  nb::handle& cached = caches[is_torch ? 1 : 0][static_cast<std::size_t>(dtype)];
  if (!cached) {
    cached =
        (is_torch ? nb::object(torch()->module.attr(name_of(dtype).data())) : numpy_dtype(dtype))
            .release();
  }
  return cached;
}

}  // namespace

const Framework& numpy() {
  static std::optional<Framework> loaded;
  if (!loaded) loaded = describe(nb::module_::import_("numpy"), "ndarray");
  return *loaded;
}

const Framework* torch() {
  static std::optional<Framework> loaded;
  if (!loaded) {
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    // Another thread may be halfway through the import.
    if (!module || !nb::hasattr(module, "Tensor") || !nb::hasattr(module, "empty")) return nullptr;
    loaded = describe(nb::borrow(module), "Tensor");
  }
  return &*loaded;
}

bool is_torch_tensor(nb::handle object) {
  return !numpy().holds(object) && torch() != nullptr && torch()->holds(object);
}

nb::object new_array(bool is_torch, DType dtype, const Dims& shape) {
  using namespace nb::literals;
  nb::list sizes;
  for (const std::int64_t size : shape) sizes.append(size);
  const nb::handle type = dtype_object(is_torch, dtype);
  if (!is_torch) return numpy().empty(sizes, type);
  try {
    return torch()->empty(sizes, "dtype"_a = type, "device"_a = "cpu");
  } catch (const nb::python_error& error) {
    // This is how PyTorch reports that it has no memory.
    if (!error.matches(PyExc_RuntimeError)) throw;
    throw Error(ErrorKind::memory, nb::str(error.value()).c_str());
  }
}

}  // namespace halmoe::python
