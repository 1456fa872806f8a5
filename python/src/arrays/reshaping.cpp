#include "python/src/arrays/reshaping.h"

#include <nanobind/ndarray.h>

#include "runtime/src/core/arithmetic.h"
#include "runtime/src/core/dtypes.h"

namespace halmoe::python {
namespace {

/// A NumPy array on the same memory. It holds bfloat16, which NumPy lacks, as integers.
nb::object as_numpy(const ConstTensor& view) {
  using Code = nb::dlpack::dtype_code;
  const bool is_wide_float = view.dtype() == DType::f32 || view.dtype() == DType::f64;
  Code code = is_wide_float ? Code::Float : Code::UInt;
  if (internal::is_complex(view.dtype())) code = Code::Complex;
  const nb::dlpack::dtype type{.code = static_cast<std::uint8_t>(code),
                               .bits = static_cast<std::uint8_t>(8 * size_of(view.dtype())),
                               .lanes = 1};
  std::array<std::size_t, kMaxRank> shape{};
  std::ranges::copy(view.shape(), shape.begin());
  return nb::ndarray<nb::numpy, nb::ro>(view.data(), view.rank(), shape.data(), {},
                                        view.strides().begin(), type)
      .cast(nb::rv_policy::reference);
}

}  // namespace

std::optional<Tensor> merge_leading_axes(const Tensor& view) {
  const std::optional<std::int64_t> stride = internal::merged_row_stride(view);
  if (!stride) return std::nullopt;
  const int last = view.rank() - 1;
  return Tensor(view.data(), view.dtype(),
                {internal::element_count(leading_axes(view.shape())), view.shape()[last]},
                {*stride, view.strides()[last]}, view.device());
}

ImportedArray dense_copy(nb::handle object, const ConstTensor& view, DType dtype) {
  using namespace nb::literals;
  if (view.device().type != DeviceType::cpu) {
    const TorchModesOff ordinary;
    const nb::object copy = new_array(true, dtype, view.shape(), view.device());
    copy.attr("copy_")(object);
    return {.view = view_of_new_array(copy), .is_writable = false, .owner = copy};
  }
  if (internal::element_count(view.shape()) == 0) {
    return {.view = Tensor(nullptr, dtype, view.shape()), .is_writable = false};
  }
  const nb::object source = as_numpy(view);
  const nb::object type = dtype == view.dtype() ? source.attr("dtype") : nb::object(nb::str("f4"));
  const nb::object copy = source.attr("astype")(type, "order"_a = "C");
  return {.view = Tensor(import_numpy(copy).view.data(), dtype, view.shape()),
          .is_writable = false,
          .owner = copy};
}

}  // namespace halmoe::python
