#include "python/src/operation.h"

#include "python/src/arrays.h"

namespace halmoe::python {

void Operation::fail(ErrorKind kind, const std::string& argument,
                     const std::string& predicate) const {
  throw Error(kind, name_ + (": " + argument) + " " + predicate);
}

Tensor Operation::import(const char* argument, nb::handle object, bool is_written) {
  try {
    ImportedArray array = import_array(object);
    if (is_written && !array.is_writable) throw Error(ErrorKind::value, "is read-only");
    if (array.owner) owners_.push_back(std::move(array.owner));
    return array.view;
  } catch (const Error& error) {
    fail(error.kind(), argument, error.what());
  }
}

ConstTensor Operation::tensor(const char* argument, nb::handle object) {
  return import(argument, object, false);
}

std::optional<ConstTensor> Operation::optional_tensor(const char* argument, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(tensor(argument, object));
}

Weights Operation::weights(const char* argument, nb::handle object) {
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
    return tensor(argument, object);
  }
  // A copy, since another thread could empty the list while the GIL is released.
  const nb::tuple entries(object);
  owners_.push_back(entries);
  std::vector<ConstTensor> matrices;
  matrices.reserve(entries.size());
  for (const nb::handle entry : entries) matrices.push_back(tensor(argument, entry));
  return matrices;
}

std::int64_t Operation::integer(const char* argument, nb::handle object) const {
  const nb::object whole = nb::steal(PyNumber_Index(object.ptr()));
  std::int64_t value = 0;
  if (whole && nb::try_cast(whole, value)) return value;
  PyErr_Clear();
  fail(whole ? ErrorKind::value : ErrorKind::type, argument,
       std::string("is ") + nb::repr(object).c_str() + ", but must be a 64-bit integer");
}

std::optional<std::int64_t> Operation::optional_integer(const char* argument,
                                                        nb::handle object) const {
  return object.is_none() ? std::nullopt : std::optional(integer(argument, object));
}

float Operation::number(const char* argument, nb::handle object) const {
  double value = 0;
  if (nb::try_cast(object, value)) return static_cast<float>(value);
  fail(ErrorKind::type, argument,
       std::string("is ") + nb::repr(object).c_str() + ", but must be a number");
}

std::optional<float> Operation::optional_number(const char* argument, nb::handle object) const {
  return object.is_none() ? std::nullopt : std::optional(number(argument, object));
}

int Operation::position_of(const char* argument, nb::handle object,
                           std::initializer_list<const char*> names) const {
  int position = 0;
  for (const char* name : names) {
    if (nb::isinstance<nb::str>(object) &&
        PyUnicode_CompareWithASCIIString(object.ptr(), name) == 0) {
      return position;
    }
    ++position;
  }
  std::string predicate = std::string("is ") + nb::repr(object).c_str() + ", but must be one of";
  for (const char* name : names) predicate += std::string(" '") + name + "',";
  predicate.pop_back();
  fail(ErrorKind::value, argument, predicate);
}

Output Operation::output(nb::handle out, nb::handle first, DType dtype, const Dims& shape) {
  if (out.is_none()) {
    const nb::object array = new_array(is_torch_tensor(first), dtype, shape);
    return {.array = array, .view = view_of_new_array(array)};
  }
  const Tensor view = import("out", out, true);
  // Autograd must notice that a tensor it has saved is overwritten.
  if (is_torch_tensor(out)) {
    torch()->module.attr("autograd").attr("graph").attr("increment_version")(out);
  }
  return {.array = nb::borrow(out), .view = view};
}

}  // namespace halmoe::python
