#include "python/src/arrays/dlpack.h"

#include <string>

#include "halmoe/error.h"

namespace halmoe::python {
namespace {

/// The start of DLManagedTensorVersioned.
struct VersionedHeader {
  static constexpr std::uint64_t kReadOnly = 1;
  static constexpr std::uint64_t kIsCopied = 2;

  std::uint32_t major_version;
  std::uint32_t minor_version;
  std::array<void*, 2> unused;
  std::uint64_t flags;
};

/// Null unless `object` gives a capsule, in the newest form that it knows.
nb::object capsule_of(nb::handle object) {
  using namespace nb::literals;
  if (PyCapsule_CheckExact(object.ptr())) return nb::borrow(object);
  for (const bool is_versioned : {true, false}) {
    try {
      const nb::object make = object.attr("__dlpack__");
      return is_versioned ? make("max_version"_a = nb::make_tuple(1, 0)) : make();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
    }
  }
  return {};
}

/// Before version 1, DLPack could not say that an array is immutable, as JAX's are. What the array
/// gives NumPy does say so.
bool lets_numpy_write(nb::handle object, const Tensor& view) {
  const bool converts = nb::hasattr(object, "__array__") || PyObject_CheckBuffer(object.ptr()) != 0;
  if (!converts || view.device().type != DeviceType::cpu) return true;
  try {
    const ImportedArray array = import_numpy(numpy().module.attr("asarray")(object));
    return array.is_writable && array.view.data() == view.data();
  } catch (const std::exception&) {
    return true;  // NumPy lacks its dtype, so there is only DLPack's word.
  }
}

}  // namespace

Tensor view_of(nb::handle object, const nb::dlpack::dltensor& tensor) {
  check_rank(tensor.ndim);
  try {
    return tensor;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::type && nb::hasattr(object, "dtype")) refuse_dtype(object);
    throw Error(error.kind(), std::string("cannot be read (") + error.what() + ")");
  }
}

std::optional<ImportedArray> import_dlpack(nb::handle source, nb::handle object) {
  using Held = nb::ndarray<nb::ro>;
  Held array;
  if (source.is_none() || !nb::try_cast(source, array, false)) return std::nullopt;
  const nb::dlpack::dltensor tensor{.data = const_cast<void*>(array.data()),
                                    .device = {array.device_type(), array.device_id()},
                                    .ndim = static_cast<std::int32_t>(array.ndim()),
                                    .dtype = array.dtype(),
                                    .shape = const_cast<std::int64_t*>(array.shape_ptr()),
                                    .strides = const_cast<std::int64_t*>(array.stride_ptr())};
  const auto release = [](void* held) noexcept { delete static_cast<Held*>(held); };
  return ImportedArray{.view = view_of(object, tensor),
                       .is_writable = false,
                       .owner = nb::capsule(new Held(array), release)};
}

std::optional<ImportedArray> import_dlpack_to_write(nb::handle object) {
  const nb::object capsule = capsule_of(object);
  constexpr const char* kName = "dltensor_versioned";
  const auto* header =
      capsule && PyCapsule_IsValid(capsule.ptr(), kName) != 0
          ? static_cast<VersionedHeader*>(PyCapsule_GetPointer(capsule.ptr(), kName))
          : nullptr;
  if (header != nullptr && (header->flags & VersionedHeader::kIsCopied) != 0) {
    throw Error(ErrorKind::value, "gives DLPack a copy of its memory, so the result would be lost");
  }
  std::optional<ImportedArray> array =
      import_dlpack(capsule ? nb::handle(capsule) : object, object);
  if (!array) return std::nullopt;
  array->is_writable = header != nullptr ? (header->flags & VersionedHeader::kReadOnly) == 0
                                         : lets_numpy_write(object, array->view);
  return array;
}

}  // namespace halmoe::python
