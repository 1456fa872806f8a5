#include "python/src/arrays/torch_tensor.h"

#include <string>

#include "halmoe/error.h"
#include "python/src/arrays/dlpack.h"
#include "python/src/arrays/torch_library.h"
#include "python/src/arrays/torch_storage.h"

namespace halmoe::python {
namespace {

/// The start of DLPack's exchange table, version 1: a view without a Python call.
struct ExchangeApi {
  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*view_of)(void* object, nb::dlpack::dltensor* view);
};

const ExchangeApi* exchange_api() {
  static const ExchangeApi* const api = []() -> const ExchangeApi* {
    const nb::object capsule =
        nb::getattr(torch()->array_type, "__dlpack_c_exchange_api__", nb::none());
    constexpr const char* kName = "dlpack_exchange_api";
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
    const auto* table = static_cast<ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    return table->major_version == 1 && table->view_of != nullptr ? table : nullptr;
  }();
  return uses_torch_c_interfaces() ? api : nullptr;
}

[[noreturn]] void refuse_unseen(const std::string& cause) {
  throw Error(ErrorKind::value, cause + ", which this function cannot follow: use halmoe.torch");
}

/// A class with a `__torch_dispatch__` of its own decides what its values are.
void check_class(nb::handle tensor) {
  static const nb::handle hook = PyUnicode_InternFromString("__torch_dispatch__");
  const nb::handle type = tensor.type();
  if (type.is(torch()->array_type)) return;
  if (nb::getattr(type, hook).is(nb::getattr(torch()->array_type, hook))) return;
  // With this key excluded, the class itself has handed its memory to an operator.
  if (has_dispatch_key("excluded", "Python")) return;
  refuse_unseen(std::string("is a ") + nb::str(nb::object(type.attr("__name__"))).c_str() +
                ", a tensor subclass with operators of its own");
}

void check_derivatives(nb::handle tensor, const TorchModes& modes) {
  static const nb::handle requires_grad = PyUnicode_InternFromString("requires_grad");
  static const nb::handle is_grad_enabled = PyUnicode_InternFromString("is_grad_enabled");
  if (nb::getattr(tensor, requires_grad).is(Py_True) &&
      torch()->module.attr(is_grad_enabled)().is(Py_True)) {
    throw Error(ErrorKind::value,
                "needs a gradient, which this function does not record: use halmoe.torch, or "
                "torch.no_grad()");
  }
  if (modes.has_dual_level && !torch()->module.attr("_unpack_dual")(tensor, 0)[1].is_none()) {
    refuse_unseen("is a dual tensor, with a forward-mode tangent");
  }
}

/// Throws if one of PyTorch's transforms, or the meta device, is why a tensor has no memory.
void name_missing_memory(nb::handle tensor) {
  const nb::object functorch = torch_core().attr("_functorch");
  if (functorch.attr("is_batchedtensor")(tensor).is(Py_True)) {
    refuse_unseen("is batched by torch.vmap");
  }
  if (functorch.attr("is_gradtrackingtensor")(tensor).is(Py_True)) {
    refuse_unseen("is under torch.func's grad or jvp");
  }
  if (torch()->module.attr("_is_functional_tensor")(tensor).is(Py_True)) {
    refuse_unseen("is under torch.func.functionalize");
  }
  if (nb::getattr(tensor, "is_meta").is(Py_True)) refuse_unseen("is on the meta device");
}

/// A storage can be shrunk or freed under its views, as FSDP does between uses of a weight.
void check_reach(nb::handle tensor, const Tensor& view, const TorchStorage& storage) {
  std::int64_t last = storage.offset;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape()[axis] == 0) return;
    last += (view.shape()[axis] - 1) * view.strides()[axis];
  }
  const std::int64_t element = size_of(view.dtype());
  const bool has_memory = view.data() != nullptr &&
                          reinterpret_cast<std::intptr_t>(view.data()) != storage.offset * element;
  if (has_memory && (last + 1) * element <= storage.bytes) return;
  name_missing_memory(tensor);
  throw Error(ErrorKind::value,
              "has no data for all of its elements: they reach " +
                  std::to_string((last + 1) * element) + " bytes into a storage that holds " +
                  std::to_string(has_memory ? storage.bytes : 0) + ". Was it freed or resized?");
}

}  // namespace

ImportedArray export_from_torch(nb::handle tensor) {
  nb::dlpack::dltensor exported;
  const ExchangeApi* api = exchange_api();
  if (api != nullptr && api->view_of(tensor.ptr(), &exported) == 0) {
    return {.view = view_of(tensor, exported), .is_writable = true};
  }
  PyErr_Clear();
  name_missing_memory(tensor);
  const TorchModesOff ordinary;
  // Unlike __dlpack__, this takes a tensor that needs a gradient or is lazily conjugated.
  const nb::object capsule =
      nb::steal(PyObject_CallMethod(torch_core().ptr(), "_to_dlpack", "O", tensor.ptr()));
  if (!capsule) PyErr_Clear();
  std::optional<ImportedArray> array = capsule ? import_dlpack(capsule, tensor) : std::nullopt;
  if (!array) refuse_object(tensor);
  array->is_writable = true;
  return *array;
}

ImportedArray import_torch(nb::handle tensor, const TorchModes& modes) {
  if (modes.tracer != nullptr) refuse_unseen(std::string("is being traced by ") + modes.tracer);
  check_class(tensor);
  const std::optional<TorchStorage> storage = storage_of(tensor);
  if (!storage) {
    // A wrapper that has outlived its transform stands for the tensor inside.
    const nb::object inner = torch_core().attr("_functorch").attr("unwrap_if_dead")(tensor);
    if (!inner.is(tensor)) return import_torch(inner, modes);
    name_missing_memory(tensor);
    refuse_object(tensor);
  }
  check_derivatives(tensor, modes);
  ImportedArray array = export_from_torch(tensor);
  check_reach(tensor, array.view, *storage);
  if (storage->is_negated || storage->is_conjugated) {
    const TorchModesOff ordinary;
    const nb::object resolved = tensor.attr("resolve_conj")().attr("resolve_neg")();
    array = export_from_torch(resolved);
    array.is_writable = false;
    array.owner = nb::make_tuple(resolved, array.owner ? array.owner : nb::none());
  }
  return array;
}

}  // namespace halmoe::python
