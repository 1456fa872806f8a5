#include "python/src/torch_tensor.h"

#include "python/src/torch_library.h"

namespace halmoe::python {
namespace {

/// at::Tensor, which is one pointer.
struct Handle {
  const void* implementation;
};

/// A Python tensor holds its Handle first. Asking PyTorch for a copy counts references twice.
const Handle* handle_in(nb::handle tensor) {
  return reinterpret_cast<const Handle*>(tensor.ptr() + 1);
}

bool is_laid_out_as_expected(nb::handle tensor) {
  int (*from_python)(void* object, Handle** copy) = nullptr;
  int (*release)(Handle* copy) = nullptr;
  Handle* copy = nullptr;
  if (!load_from_torch(from_python, "torch_tensor_from_pyobject") ||
      !load_from_torch(release, "aoti_torch_delete_tensor_object") ||
      from_python(tensor.ptr(), &copy) != 0) {
    return false;
  }
  const bool is_same = copy->implementation == handle_in(tensor)->implementation;
  release(copy);
  return is_same;
}

}  // namespace

std::optional<TorchTensor> read_torch_tensor(nb::handle tensor) {
  // A mangled name holds the function's arguments, so a changed one is not found.
  static void (*view_of)(const Handle*, nb::dlpack::dltensor*, bool is_read_only);
  static bool (*requires_grad)(const void* implementation);
  static bool (*is_neg)(const Handle*);
  static const bool is_usable =
      load_from_torch(view_of, "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensorb") &&
      load_from_torch(requires_grad, "_ZNK3c1010TensorImpl13requires_gradEv") &&
      load_from_torch(is_neg, "_ZN2at6native6is_negERKNS_6TensorE") &&
      is_laid_out_as_expected(tensor);
  const Handle* handle = handle_in(tensor);
  if (!is_usable) return std::nullopt;
  try {
    nb::dlpack::dltensor view;
    view_of(handle, &view, false);
    return TorchTensor{view, requires_grad(handle->implementation), is_neg(handle)};
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace halmoe::python
