#include "python/src/arrays/arrays.h"

#include <string>

#include "halmoe/error.h"
#include "python/src/arrays/dlpack.h"
#include "python/src/arrays/torch_tensor.h"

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

/// A masked array with nothing masked is only its data.
void check_mask(nb::handle array) {
  if (array.type().is(numpy().array_type) || !nb::hasattr(array, "mask")) return;
  if (!nb::bool_(numpy().module.attr("ma").attr("is_masked")(array))) return;
  throw Error(ErrorKind::type,
              "is a masked array, whose masked elements would be read as data: fill them first");
}

}  // namespace

void refuse_dtype(nb::handle array) {
  throw Error(ErrorKind::type, std::string("has the unsupported dtype ") +
                                   nb::str(nb::object(array.attr("dtype"))).c_str());
}

void check_rank(int rank) {
  if (rank <= kMaxRank) return;
  throw Error(ErrorKind::value, "has " + std::to_string(rank) + " axes, but may have " +
                                    std::to_string(kMaxRank) + " at most");
}

void refuse_object(nb::handle object) {
  throw Error(ErrorKind::type, std::string("is a ") + nb::inst_name(object).c_str() +
                                   ", but must be a dense array: NumPy's, PyTorch's, or "
                                   "anything with DLPack");
}

ImportedArray import_numpy(nb::handle array) {
  static const nb::handle name = PyUnicode_InternFromString("__array_struct__");
  check_mask(array);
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

bool is_literal(nb::handle object) {
  PyObject* const raw = object.ptr();
  return PyList_Check(raw) || PyTuple_Check(raw) || PyRange_Check(raw) || PyLong_Check(raw) ||
         PyFloat_CheckExact(raw) || PyComplex_CheckExact(raw);
}

Tensor view_of_new_array(nb::handle array) {
  return numpy().holds(array) ? import_numpy(array).view : export_from_torch(array).view;
}

// NumPy would read the arrays in a list without their masks, gradients or tangents.
void ArrayImporter::check_entries(nb::handle sequence, int depth) {
  if (!PyList_Check(sequence.ptr()) && !PyTuple_Check(sequence.ptr())) return;
  check_rank(depth);
  for (const nb::handle entry : sequence) {
    if (is_literal(entry)) {
      check_entries(entry, depth + 1);
    } else if (numpy().holds(entry) || is_torch_tensor(entry)) {
      import(entry, false);
    }
  }
}

ImportedArray ArrayImporter::import(nb::handle object, bool is_written) {
  if (numpy().holds(object)) return import_numpy(object);
  if (is_torch_tensor(object)) {
    if (!modes_) modes_ = TorchModes::now();
    return import_torch(object, *modes_);
  }
  if (!is_literal(object) && !nb::isinstance(object, numpy().module.attr("generic"))) {
    const std::optional<ImportedArray> array =
        is_written ? import_dlpack_to_write(object) : import_dlpack(object, object);
    if (array) return *array;
    if (!nb::hasattr(object.type(), "__array__")) refuse_object(object);
  }
  check_entries(object, 1);
  ImportedArray array = import_numpy(numpy().module.attr("asanyarray")(object));
  array.is_writable = false;
  return array;
}

}  // namespace halmoe::python
