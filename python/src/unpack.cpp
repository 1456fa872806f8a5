#include "halmoe/unpack.h"

#include "python/src/operation.h"
#include "runtime/src/ops/lent_weights.h"

namespace halmoe::python {
namespace {

/// Floats of the kind and the dtype of `like`, or (format, group_size, codes, scales, zeros,
/// global_scale) in arrays of its kind.
nb::object run_unpack(const PackedWeights& w, nb::handle like) {
  Operation op("unpack");
  const DType float_type = op.tensor("like", like).dtype();
  const std::optional<UnpackedLayout> layout = unpacked_layout(w);
  const int last = w.shape().size() - 1;
  const auto output = [&](DType dtype, int64_t divisor) {
    Dims shape = w.shape();
    shape[last] = (shape[last] + divisor - 1) / divisor;
    return op.output(nb::none(), like, dtype, shape);
  };
  const auto write = [&](const auto& out) {
    op.choose_device(w.device());  // Not before, since the outputs are on the host.
    op.run_on_device([&](Context& c) { unpack(c, w, out); });
  };
  if (!layout) {
    const Output values = output(float_type, 1);
    write(values.view);
    return values.array;
  }

  const QuantFormat format = layout->format;
  const DType bytes = format == QuantFormat::int8 ? DType::i8 : DType::u8;
  const Output codes =
      output(bytes, format == QuantFormat::int8 || format == QuantFormat::fp8 ? 1 : 2);
  const Output scales = output(layout->scale_type, layout->group_size);
  UnpackedPlanes planes{codes.view, scales.view, std::nullopt, std::nullopt};
  const auto keep = [](const Output& made, std::optional<Tensor>& plane) {
    plane = made.view;
    return made.array;
  };
  const nb::object zeros =
      layout->has_zeros ? keep(output(bytes, layout->group_size), planes.zeros) : nb::none();
  const Dims matrices = last == 2 ? Dims{w.shape()[0]} : Dims{};
  const nb::object global_scale =
      format == QuantFormat::nvfp4
          ? keep(op.output(nb::none(), like, DType::f32, matrices), planes.global_scale)
          : nb::none();
  write(planes);
  return nb::make_tuple(nb::str(std::string(name_of(format)).c_str()), layout->group_size,
                        codes.array, scales.array, zeros, global_scale);
}

const Bindings kBindings([](nb::module_& module) {
  module.def("unpack", &run_unpack);
  module.def("half_of", &internal::half_of);
});

}  // namespace
}  // namespace halmoe::python
