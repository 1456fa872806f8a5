#include "python/src/arrays/torch_storage.h"

#include "python/src/arrays/torch_library.h"

namespace halmoe::python {
namespace {

/// PyTorch's stable C interface. Python's methods cost more than a tiny kernel, and each lets go of
/// the GIL.
class StorageReader {
 public:
  static std::optional<StorageReader> find() {
    StorageReader found;
    const bool is_whole = load_from_torch(found.from_python_, "torch_tensor_from_pyobject") &&
                          load_from_torch(found.release_, "aoti_torch_delete_tensor_object") &&
                          load_from_torch(found.has_storage_, "torch_has_storage") &&
                          load_from_torch(found.bytes_, "aoti_torch_get_storage_size") &&
                          load_from_torch(found.offset_, "aoti_torch_get_storage_offset") &&
                          load_from_torch(found.is_negated_, "torch_is_neg") &&
                          load_from_torch(found.is_conjugated_, "torch_is_conj");
    return is_whole ? std::optional(found) : std::nullopt;
  }

  [[nodiscard]] std::optional<TorchStorage> read(nb::handle object) const {
    void* tensor = nullptr;
    if (from_python_(object.ptr(), &tensor) != 0) return std::nullopt;
    TorchStorage storage;
    bool has_storage = false;
    const bool is_read = has_storage_(tensor, &has_storage) == 0 && has_storage &&
                         bytes_(tensor, &storage.bytes) == 0 &&
                         offset_(tensor, &storage.offset) == 0 &&
                         is_negated_(tensor, &storage.is_negated) == 0 &&
                         is_conjugated_(tensor, &storage.is_conjugated) == 0;
    release_(tensor);
    return is_read ? std::optional(storage) : std::nullopt;
  }

 private:
  int (*from_python_)(void* object, void** tensor) = nullptr;
  int (*release_)(void* tensor) = nullptr;
  int (*has_storage_)(void* tensor, bool* result) = nullptr;
  int (*bytes_)(void* tensor, std::int64_t* result) = nullptr;
  int (*offset_)(void* tensor, std::int64_t* result) = nullptr;
  int (*is_negated_)(void* tensor, bool* result) = nullptr;
  int (*is_conjugated_)(void* tensor, bool* result) = nullptr;
};

std::optional<TorchStorage> read_through_python(nb::handle tensor) {
  try {
    return TorchStorage{
        .bytes = nb::cast<std::int64_t>(tensor.attr("untyped_storage")().attr("nbytes")()),
        .offset = nb::cast<std::int64_t>(tensor.attr("storage_offset")()),
        .is_negated = tensor.attr("is_neg")().is(Py_True),
        .is_conjugated = tensor.attr("is_conj")().is(Py_True)};
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    return std::nullopt;
  }
}

}  // namespace

std::optional<TorchStorage> storage_of(nb::handle tensor) {
  static const std::optional<StorageReader> reader = StorageReader::find();
  return reader && uses_torch_c_interfaces() ? reader->read(tensor) : read_through_python(tensor);
}

}  // namespace halmoe::python
