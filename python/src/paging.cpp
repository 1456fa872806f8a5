#include "runtime/src/ops/paging.h"

#include <bit>

#include "python/src/operation.h"

namespace halmoe::python {
namespace {

void fetch_early(const Experts& experts, nb::handle expert_ids, nb::handle yields_to) {
  auto* stream = std::bit_cast<void*>(nb::cast<std::uintptr_t>(yields_to));
  Operation op("Experts");
  const ConstTensor ids = op.tensor("expert_ids", expert_ids, kIndices);
  op.run_on_device([&](Context& c) { internal::fetch_early(c, experts, ids, stream); });
}

void in_turn(const nb::list& given, const nb::callable& launch) {
  Operation op("Experts");
  std::vector<Experts> layers;
  for (const nb::handle experts : given) layers.push_back(nb::cast<const Experts&>(experts));
  if (!layers.empty()) op.choose_device(layers.front().device());
  op.run_on_device([&](Context& c) {
    internal::in_turn(c, layers, [&] {
      const GilHeld gil;
      launch();
    });
  });
}

const Bindings kBindings([](nb::module_& module) {
  define<&fetch_early>(module, "fetch_early");
  define<&in_turn>(module, "in_turn");
});

}  // namespace
}  // namespace halmoe::python
