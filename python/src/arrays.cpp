#include "python/src/arrays.h"

#include <nanobind/ndarray.h>

#include <string>

#include "halmoe/error.h"
#include "python/src/torch_tensor.h"
#include "runtime/src/core/dtypes.h"

namespace halmoe::python {
namespace {

/// What NumPy's __array_struct__ points to. Unlike DLPack and the buffer protocol, it takes
/// bfloat16.
struct ArrayInterface {
  static constexpr int kNativeByteOrder = 0x200;
  static constexpr int kWritable = 0x400;

  int two;
  int rank;
  char kind;
  int item_bytes;
  int flags;
  Py_intptr_t* shape;
  Py_intptr_t* byte_strides;
  void* data;
};

/// The start of DLPack's exchange table, version 1: a view without a Python call.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*view_of)(void* object, nb::dlpack::dltensor* view);
};

[[noreturn]] void refuse_dtype(nb::handle array) {
  throw Error(ErrorKind::type, std::string("has the unsupported dtype ") +
                                   nb::str(nb::object(array.attr("dtype"))).c_str());
}

void check_rank(int rank) {
  if (rank <= kMaxRank) return;
  throw Error(ErrorKind::value, "has " + std::to_string(rank) + " axes, but may have " +
                                    std::to_string(kMaxRank) + " at most");
}

DType numpy_dtype_of(nb::handle array, const ArrayInterface& interface) {
  // NumPy's letter for each DType, in order.
  constexpr std::string_view kKinds = "biiiiuuuufVffcc";
  for (std::size_t position = 0; position < kKinds.size(); ++position) {
    const auto dtype = static_cast<DType>(position);
    if (kKinds[position] != interface.kind || size_of(dtype) != interface.item_bytes) continue;
    if ((interface.flags & ArrayInterface::kNativeByteOrder) == 0) break;
    if (dtype != DType::bf16) return dtype;
    if (array.attr("dtype").attr("type").attr("__name__").equal(nb::str("bfloat16"))) return dtype;
  }
  refuse_dtype(array);
}

ImportedArray import_numpy(nb::handle array) {
  static const nb::handle name = PyUnicode_InternFromString("__array_struct__");
  nb::object capsule = array.attr(name);
  const auto* interface =
      static_cast<ArrayInterface*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (interface == nullptr) throw nb::python_error();
  const DType dtype = numpy_dtype_of(array, *interface);
  check_rank(interface->rank);
  const Dims shape = std::span(interface->shape, interface->rank);
  Dims strides = std::span(interface->byte_strides, interface->rank);
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] % size_of(dtype) != 0) {
      throw Error(ErrorKind::value, "has strides that are not whole elements");
    }
    strides[axis] /= size_of(dtype);
  }
  return {.view = Tensor(interface->data, dtype, shape, strides),
          .is_writable = (interface->flags & ArrayInterface::kWritable) != 0,
          .owner = std::move(capsule)};
}

Tensor view_of(nb::handle object, const nb::dlpack::dltensor& tensor) {
  check_rank(tensor.ndim);
  try {
    return tensor;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::type && nb::hasattr(object, "dtype")) refuse_dtype(object);
    throw Error(error.kind(), std::string("cannot be read (") + error.what() + ")");
  }
}

ImportedArray import_dlpack(nb::handle object) {
  nb::ndarray<nb::ro> array;
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(object, writable, false);
  if (is_writable) {
    array = nb::ndarray<nb::ro>(writable);
  } else if (!nb::try_cast(object, array, false)) {
    throw Error(ErrorKind::type, std::string("is a ") + nb::inst_name(object).c_str() +
                                     ", but must be a dense array: NumPy's, PyTorch's, or "
                                     "anything with DLPack");
  }
  const nb::dlpack::dltensor tensor{.data = const_cast<void*>(array.data()),
                                    .device = {array.device_type(), array.device_id()},
                                    .ndim = static_cast<std::int32_t>(array.ndim()),
                                    .dtype = array.dtype(),
                                    .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                                    .strides = const_cast<std::int64_t*>(array.stride_ptr())};
  using Held = nb::ndarray<nb::ro>;
  const auto release = [](void* held) noexcept { delete static_cast<Held*>(held); };
  return {.view = view_of(object, tensor),
          .is_writable = is_writable,
          .owner = nb::capsule(new Held(array), release)};
}

const ExchangeApi* torch_exchange_api() {
  static const ExchangeApi* const api = []() -> const ExchangeApi* {
    const nb::object capsule =
        nb::getattr(torch()->array_type, "__dlpack_c_exchange_api__", nb::none());
    constexpr const char* kName = "dlpack_exchange_api";
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
    const auto* table = static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    return table->major_version == 1 && table->view_of != nullptr ? table : nullptr;
  }();
  return api;
}

ImportedArray export_from_torch(nb::handle tensor) {
  nb::dlpack::dltensor exported;
  const ExchangeApi* api = torch_exchange_api();
  if (api != nullptr && api->view_of(tensor.ptr(), &exported) == 0) {
    return {.view = view_of(tensor, exported), .is_writable = true};
  }
  PyErr_Clear();
  return import_dlpack(tensor.attr("detach")());
}

ImportedArray import_torch(nb::handle tensor) {
  static const nb::handle is_grad_enabled = PyUnicode_InternFromString("is_grad_enabled");
  const std::optional<TorchTensor> read = read_torch_tensor(tensor);
  if ((read ? read->requires_grad : nb::object(tensor.attr("requires_grad")).is(Py_True)) &&
      torch()->module.attr(is_grad_enabled)().is(Py_True)) {
    throw Error(ErrorKind::value,
                "needs a gradient, which this function does not record: use halmoe.torch, or "
                "torch.no_grad()");
  }
  ImportedArray array =
      read ? ImportedArray{.view = view_of(tensor, read->view), .is_writable = true}
           : export_from_torch(tensor);

  // PyTorch negates and conjugates lazily, by a flag that DLPack does not carry.
  const bool is_complex = internal::is_complex(array.view.dtype());
  const bool is_negated = read ? read->is_negated : tensor.attr("is_neg")().is(Py_True);
  if (is_negated || (is_complex && tensor.attr("is_conj")().is(Py_True))) {
    const nb::object resolved = tensor.attr("resolve_conj")().attr("resolve_neg")();
    array = export_from_torch(resolved);
    array.is_writable = false;
    array.owner = nb::make_tuple(resolved, array.owner ? array.owner : nb::none());
  }
  return array;
}

}  // namespace

Tensor view_of_new_array(nb::handle array) {
  if (numpy().holds(array)) return import_numpy(array).view;
  const std::optional<TorchTensor> read = read_torch_tensor(array);
  return read ? view_of(array, read->view) : export_from_torch(array).view;
}

ImportedArray import_array(nb::handle object) {
  if (numpy().holds(object)) return import_numpy(object);
  if (is_torch_tensor(object)) return import_torch(object);
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object) ||
      nb::isinstance<nb::int_>(object) || nb::isinstance(object, numpy().module.attr("generic"))) {
    ImportedArray array = import_numpy(numpy().module.attr("asarray")(object));
    array.is_writable = false;
    return array;
  }
  return import_dlpack(object);
}

}  // namespace halmoe::python
