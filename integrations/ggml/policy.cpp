#include "integrations/ggml/policy.h"

#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>

#include "ggml-backend.h"

namespace halmoe::ggml {
namespace {

std::optional<bool> pack_setting;
std::optional<bool> dense_setting;

std::optional<bool> read_switch(const std::string& name) {
  const char* variable = std::getenv(name.c_str());
  const std::string value = variable != nullptr ? variable : "";
  if (value.empty()) return std::nullopt;
  if (value != "0" && value != "1")
    throw std::invalid_argument(name + " is '" + value + "', but must be 0 or 1");
  return value == "1";
}

/// It asks each time, because a device may be registered after this back end.
bool any_gpu(const auto& satisfies) {
  for (std::size_t index = 0; index < ggml_backend_dev_count(); ++index) {
    ggml_backend_dev_t device = ggml_backend_dev_get(index);
    const auto type = ggml_backend_dev_type(device);
    const bool is_gpu =
        type == GGML_BACKEND_DEVICE_TYPE_GPU || type == GGML_BACKEND_DEVICE_TYPE_IGPU;
    if (is_gpu && satisfies(device)) return true;
  }
  return false;
}

}  // namespace

void read_environment() {
  pack_setting = read_switch("HALMOE_GGML_PACK");
  dense_setting = read_switch("HALMOE_GGML_DENSE");
}

bool packs_weights() {
  return pack_setting.value_or(!any_gpu([](ggml_backend_dev_t) { return true; }));
}

bool takes_dense_products() {
  return dense_setting.value_or(packs_weights());
}

bool is_wanted_by_gpu(const ggml_tensor* product) {
  return any_gpu([&](ggml_backend_dev_t gpu) {
    return ggml_backend_dev_supports_op(gpu, product) && ggml_backend_dev_offload_op(gpu, product);
  });
}

}  // namespace halmoe::ggml
