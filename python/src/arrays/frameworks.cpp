#include "python/src/arrays/frameworks.h"

#include <map>
#include <optional>
#include <string>

#include "halmoe/error.h"
#include "python/src/arrays/torch_library.h"
#include "python/src/arrays/torch_modes.h"

namespace halmoe::python {
namespace {

// Caches here are filled under the GIL. A static initialiser would hold its lock across an import,
// which releases the GIL, and so could deadlock.
template <class Value>
using ByDType = std::array<Value, static_cast<std::size_t>(DType::c128) + 1>;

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
  static std::array<ByDType<nb::handle>, 2> caches;
  nb::handle& cached = caches[is_torch ? 1 : 0][static_cast<std::size_t>(dtype)];
  if (!cached) {
    cached =
        (is_torch ? nb::object(torch()->module.attr(name_of(dtype).data())) : numpy_dtype(dtype))
            .release();
  }
  return cached;
}

nb::handle device_object(Device device) {
  static std::map<int, nb::handle> cache;
  const bool is_cpu = device.type == DeviceType::cpu;
  nb::handle& cached = cache[is_cpu ? -1 : device.index];
  if (!cached) {
    const nb::object make = torch()->module.attr("device");
    cached = (is_cpu ? make("cpu") : make("cuda", device.index)).release();
  }
  return cached;
}

/// PyTorch's stable C interface, which makes a tensor several times faster than `torch.empty`.
/// DLPack's allocator is as fast, but its tensors cannot be resized.
class TorchAllocator {
 public:
  static std::optional<TorchAllocator> find() {
    TorchAllocator found;
    bool is_whole = load_from_torch(found.empty_strided_, "aoti_torch_empty_strided") &&
                    load_from_torch(found.to_python_, "torch_tensor_to_pyobject") &&
                    load_from_torch(found.release_, "aoti_torch_delete_tensor_object") &&
                    load_from_torch(found.cpu_, "aoti_torch_device_type_cpu");
    for (std::size_t i = 0; i < found.dtypes_.size() && is_whole; ++i) {
      const std::string name = "aoti_torch_dtype_" + std::string(name_of(static_cast<DType>(i)));
      is_whole = load_from_torch(found.dtypes_[i], name.c_str());
    }
    return is_whole ? std::optional(found) : std::nullopt;
  }

  /// Null unless the tensor is small: a large one may fail, and `torch.empty` then says why.
  [[nodiscard]] nb::object small_tensor(DType dtype, const Dims& shape) const {
    constexpr std::int64_t kMaxElements = 1 << 18;
    Dims strides = shape;
    std::int64_t elements = 1;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (shape[axis] < 1 || shape[axis] > kMaxElements / elements) return {};
      strides[axis] = std::exchange(elements, elements * shape[axis]);
    }
    void* tensor = nullptr;
    void* object = nullptr;
    if (empty_strided_(shape.size(), shape.begin(), strides.begin(),
                       dtypes_[static_cast<std::size_t>(dtype)](), cpu_(), 0, &tensor) == 0) {
      to_python_(tensor, nullptr, &object);
      release_(tensor);
    }
    if (object == nullptr) PyErr_Clear();
    return nb::steal(static_cast<PyObject*>(object));
  }

 private:
  int (*empty_strided_)(std::int64_t rank, const std::int64_t* shape, const std::int64_t* strides,
                        int dtype, int device_type, int device_index, void** tensor) = nullptr;
  int (*to_python_)(void* tensor, void* type, void** object) = nullptr;
  int (*release_)(void* tensor) = nullptr;
  int (*cpu_)() = nullptr;
  ByDType<int (*)()> dtypes_{};
};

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

nb::list list_of(const Dims& dims) {
  nb::list list;
  for (const std::int64_t value : dims) list.append(value);
  return list;
}

void rethrow_failed_allocation(const nb::python_error& error) {
  // This is how PyTorch reports that it has no memory.
  if (!error.matches(PyExc_RuntimeError)) throw;
  throw Error(ErrorKind::memory, nb::str(error.value()).c_str());
}

nb::object new_array(bool is_torch, DType dtype, const Dims& shape, Device device) {
  using namespace nb::literals;
  if (is_torch && device.type == DeviceType::cpu && uses_torch_c_interfaces()) {
    static const std::optional<TorchAllocator> allocator = TorchAllocator::find();
    if (nb::object tensor = allocator ? allocator->small_tensor(dtype, shape) : nb::object()) {
      return tensor;
    }
  }
  const nb::list sizes = list_of(shape);
  const nb::handle type = dtype_object(is_torch, dtype);
  if (!is_torch) return numpy().empty(sizes, type);
  try {
    const TorchModesOff ordinary;
    return torch()->empty(sizes, "dtype"_a = type, "device"_a = device_object(device));
  } catch (const nb::python_error& error) {
    rethrow_failed_allocation(error);
  }
}

}  // namespace halmoe::python
