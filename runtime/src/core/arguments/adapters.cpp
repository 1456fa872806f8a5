#include "runtime/src/core/arguments/adapters.h"

namespace halmoe::internal {
namespace {

void check_adapter(const Checker& check, const char* name, const Adapter& adapter,
                   const Dims& matrices) {
  const auto& [a, b, of_a, of_b, scale] = adapter;
  check.floats(name, a);
  check.floats(name, b);
  check.rank(name, a, 3, "[E, r, K]");
  const int64_t rank = a.shape()[1];
  check.count("an adapter's rank", rank, 1);
  check.shape(name, a.shape(), {matrices[0], rank, matrices[2]}, "[E, r, K]");
  check.shape(name, b.shape(), {matrices[0], matrices[1], rank}, "[E, N, r]");
  if (of_a) check.output(name, *of_a, a.dtype(), a.shape(), {{name, a}, {name, b}});
  if (of_b) check.output(name, *of_b, b.dtype(), b.shape(), {{name, a}, {name, b}});
}

}  // namespace

std::vector<AdapterOnInput> on_inputs(const Adapters& adapters) {
  const auto& [gate_up, up, down] = adapters;
  std::vector<AdapterOnInput> all;
  if (gate_up) all.push_back({*gate_up, {0, gate_up->b.shape()[1]}});
  if (up) all.push_back({*up, {up->b.shape()[1], 2 * up->b.shape()[1]}});
  return all;
}

void check_adapters(const Checker& check, const LayerSpec& spec, const Adapters& adapters) {
  const auto& [gate_up, up, down] = adapters;
  const int64_t half = spec.expert_width;
  const bool has_halves = spec.gating == Gating::concat;
  if (gate_up) {
    const bool is_on_gate = has_halves && gate_up->b.rank() == 3 && gate_up->b.shape()[1] == half;
    check_adapter(check, "gate_up_lora", *gate_up,
                  {spec.experts, is_on_gate ? half : spec.projected_width(), spec.model_width});
  }
  if (up) {
    check.require(has_halves, "up_lora needs up");
    check_adapter(check, "up_lora", *up, {spec.experts, half, spec.model_width});
  }
  if (down) check_adapter(check, "down_lora", *down, {spec.experts, spec.model_width, half});
}

void check_adapters(const Checker& check, const WeightsInPlace& layer, const Adapters& adapters) {
  check.require(adapters.empty() || !check.is_cuda(), "on CUDA, only an Experts takes adapters");
  check_adapters(check, layer.spec(), adapters);
}

}  // namespace halmoe::internal
