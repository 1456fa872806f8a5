#include "python/src/operation.h"

#include <sstream>

#include "python/src/arrays/reshaping.h"
#include "runtime/src/core/arithmetic.h"

namespace halmoe::python {
namespace {

bool is_list_of_matrices(nb::handle object) {
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) return true;
  if (numpy().holds(object) || torch() == nullptr || torch()->holds(object)) return false;
  return nb::isinstance(object, torch()->module.attr("nn").attr("ParameterList"));
}

std::string text_of(const Dims& dims) {
  return (std::ostringstream() << dims).str();
}

}  // namespace

void Operation::fail(ErrorKind kind, const std::string& argument,
                     const std::string& predicate) const {
  throw Error(kind, name_ + (": " + argument) + " " + predicate);
}

Tensor Operation::keep(ImportedArray array) {
  if (array.owner) owners_.push_back(std::move(array.owner));
  return array.view;
}

Tensor Operation::import(const char* argument, nb::handle object, bool is_written) {
  try {
    ImportedArray array = unless_exiting([&] { return importer_.import(object, is_written); });
    if (is_written && !array.is_writable) throw Error(ErrorKind::value, "is read-only");
    if (array.view.device().type != DeviceType::cpu) {
      if (!is_torch_tensor(object)) {
        throw Error(ErrorKind::type,
                    "is on a CUDA device, where it must be a PyTorch tensor: wrap it with "
                    "torch.from_dlpack");
      }
      device_ = array.view.device();
    }
    return keep(std::move(array));
  } catch (const Error& error) {
    const bool is_packed = nb::isinstance<PackedWeights>(object);
    if (is_packed || nb::isinstance<QuantizedBase>(object)) {
      fail(ErrorKind::type, argument,
           std::string(is_packed ? "is a PackedWeights" : "is a QuantizedTensor") +
               ", which besides linear only moe and Experts take, and only for a whole weight");
    }
    fail(error.kind(), argument, error.what());
  }
}

ConstTensor Operation::tensor(const char* argument, nb::handle object, Role role) {
  Tensor view = import(argument, object, false);
  const auto copy_as = [&](DType dtype) {
    return keep(unless_exiting([&] { return dense_copy(object, view, dtype); }));
  };
  if (role.is_index && view.dtype() == DType::f64 && is_literal(object) &&
      internal::element_count(view.shape()) == 0) {
    view = Tensor(nullptr, DType::i64, view.shape());
  }
  if (role.is_score && view.dtype() == DType::i64 && is_literal(object)) {
    view = keep(import_numpy(numpy().module.attr("asarray")(object, "f4")));
  }
  if (role.is_score && view.dtype() == DType::f64) view = copy_as(DType::f32);
  if (!role.is_by_token || view.rank() <= 2) return view;

  add_token_axes(argument, view.shape());
  if (const std::optional<Tensor> rows = merge_leading_axes(view)) return *rows;
  const Dims shape{internal::element_count(token_axes_), view.shape()[view.rank() - 1]};
  return {copy_as(view.dtype()).data(), view.dtype(), shape, {}, view.device()};
}

ConstTensor Operation::copy_of(nb::handle object, const ConstTensor& view) {
  const Tensor copy = keep(dense_copy(object, import("an input", object, false), view.dtype()));
  return {copy.data(), view.dtype(), view.shape(), {}, view.device()};
}

std::optional<ConstTensor> Operation::optional_tensor(const char* argument, nb::handle object,
                                                      Role role) {
  return object.is_none() ? std::nullopt : std::optional(tensor(argument, object, role));
}

void Operation::add_token_axes(const char* argument, const Dims& shape) {
  if (shape.size() <= 2) return;
  const Dims axes = leading_axes(shape);
  if (token_axes_.empty()) {
    token_axes_ = axes;
    first_with_token_axes_ = argument;
  } else if (axes != token_axes_) {
    fail(ErrorKind::value, argument,
         "has the leading axes " + text_of(axes) + ", but " + first_with_token_axes_ + " has " +
             text_of(token_axes_));
  }
}

Scoring Operation::scoring(nb::handle object) const {
  return choice<Scoring>("scoring", object, {"softmax", "sigmoid"});
}

std::optional<Precision> Operation::precision(nb::handle object) const {
  if (object.is_none()) return std::nullopt;
  return choice<Precision>("precision", object, {"float32", "bfloat16", "int8"});
}

Weights Operation::weights(const char* argument, nb::handle object) {
  if (nb::isinstance<PackedWeights>(object)) {
    const auto& packed = nb::cast<const PackedWeights&>(object);
    if (packed.device().type != DeviceType::cpu) device_ = packed.device();
    return packed;
  }
  if (nb::isinstance<QuantizedBase>(object)) return quantized(argument, object);
  if (!is_list_of_matrices(object)) return tensor(argument, object);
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

Dims Operation::dims(const char* argument, nb::handle values) const {
  const nb::object entries = nb::steal(PyObject_GetIter(values.ptr()));
  if (!entries) {
    PyErr_Clear();
    fail(ErrorKind::type, argument,
         std::string("is ") + nb::repr(values).c_str() + ", but must be a sequence of integers");
  }
  Dims dims;
  for (const nb::handle entry : entries) {
    if (dims.size() == kMaxRank) {
      fail(ErrorKind::value, argument, "has more than " + std::to_string(kMaxRank) + " entries");
    }
    const std::string name = std::string(argument) + '[' + std::to_string(dims.size()) + ']';
    dims.push_back(integer(name.c_str(), entry));
  }
  return dims;
}

float Operation::number(const char* argument, nb::handle object) const {
  // A tensor is held to the rules for tensors, so that its gradient is not silently dropped.
  if (is_torch_tensor(object)) Operation(name_).tensor(argument, object);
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
    const nb::object array =
        unless_exiting([&] { return new_array(is_torch_tensor(first), dtype, shape, device_); });
    return {.array = array, .view = view_of_new_array(array)};
  }
  const Tensor view = import("out", out, true);
  if (is_torch_tensor(out)) written_tensors_.push_back(out);
  return {.array = nb::borrow(out), .view = view};
}

Output Operation::output_by_token(nb::handle out, nb::handle first, DType dtype,
                                  const Dims& shape) {
  // Other shapes are the library's to refuse.
  const bool has_axes =
      !token_axes_.empty() && shape.size() == 2 && internal::element_count(token_axes_) == shape[0];
  Dims full = has_axes ? token_axes_ : shape;
  if (has_axes) full.push_back(shape[1]);
  Output result = output(out, first, dtype, full);
  if (result.view.rank() <= 2) return result;
  add_token_axes("out", result.view.shape());
  const std::optional<Tensor> rows = merge_leading_axes(result.view);
  if (!rows) {
    fail(ErrorKind::value, "out",
         "has strides " + text_of(result.view.strides()) +
             ", but its leading axes must merge into one without a copy");
  }
  return {.array = result.array, .view = *rows};
}

void Operation::mark_written() const {
  for (const nb::handle tensor : written_tensors_) {
    unless_exiting(
        [&] { torch()->module.attr("autograd").attr("graph").attr("increment_version")(tensor); });
  }
}

}  // namespace halmoe::python
