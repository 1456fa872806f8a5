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
    if (array.view.device().type != DeviceType::cpu) {
      if (!is_torch_tensor(object)) {
        throw Error(ErrorKind::type,
                    "is on a CUDA device, where it must be a PyTorch tensor: wrap it with "
                    "torch.from_dlpack");
      }
      device_ = array.view.device();
    }
    if (array.owner) owners_.push_back(std::move(array.owner));
    return array.view;
  } catch (const Error& error) {
    if (nb::isinstance<QuantizedBase>(object)) {
      fail(ErrorKind::type, argument,
           "is a QuantizedTensor, which only moe and Experts take, and only for a weight");
    }
    fail(error.kind(), argument, error.what());
  }
}

ConstTensor Operation::tensor(const char* argument, nb::handle object) {
  return import(argument, object, false);
}

std::optional<ConstTensor> Operation::optional_tensor(const char* argument, nb::handle object) {
  return object.is_none() ? std::nullopt : std::optional(tensor(argument, object));
}

QuantFormat Operation::format(nb::handle object) const {
  return choice<QuantFormat>("format", object, {"q8_0", "q4_0", "mxfp4", "q4_k", "q5_k", "q6_k"});
}

Scoring Operation::scoring(nb::handle object) const {
  return choice<Scoring>("scoring", object, {"softmax", "sigmoid"});
}

QuantizedTensor Operation::quantized(const char* argument, nb::handle object) {
  owners_.push_back(object.attr("data"));
  const ConstTensor data = tensor(argument, nb::object(owners_.back()));
  const nb::tuple sizes(object.attr("shape"));
  if (sizes.size() > kMaxRank) fail(ErrorKind::value, "shape", "has more than 16 axes");
  Dims shape;
  for (const nb::handle size : sizes) shape.push_back(integer("a size in shape", size));
  return {data, format(object.attr("format")), shape};
}

Weights Operation::weights(const char* argument, nb::handle object) {
  if (nb::isinstance<QuantizedBase>(object)) return quantized(argument, object);
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
    return tensor(argument, object);
  }
  // A copy, since another thread could empty the list while the GIL is released.
  const nb::tuple entries(object);
  owners_.push_back(entries);
  std::vector<ConstTensor> matrices;
  std::vector<QuantizedTensor> quantized_matrices;
  for (const nb::handle entry : entries) {
    if (nb::isinstance<QuantizedBase>(entry)) {
      quantized_matrices.push_back(quantized(argument, entry));
    } else {
      matrices.push_back(tensor(argument, entry));
    }
  }
  if (quantized_matrices.empty()) return matrices;
  if (!matrices.empty()) fail(ErrorKind::type, argument, "mixes quantised and float matrices");
  return quantized_matrices;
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
    const nb::object array = new_array(is_torch_tensor(first), dtype, shape, device_);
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
