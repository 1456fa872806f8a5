// Views of anything with DLPack or the buffer protocol.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "python/src/arrays/arrays.h"

namespace halmoe::python {

/// `object` is what `tensor` describes, for an Error to name its dtype.
Tensor view_of(nb::handle object, const nb::dlpack::dltensor& tensor);

/// A view that is only read, or none if `source` has neither protocol. It is `object`, or a capsule
/// that `object` gave.
std::optional<ImportedArray> import_dlpack(nb::handle source, nb::handle object);

/// A view that is writable only if a write would reach `object`, and `object` allows it.
std::optional<ImportedArray> import_dlpack_to_write(nb::handle object);

}  // namespace halmoe::python
