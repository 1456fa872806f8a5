#include "integrations/ggml/policy.h"

#include <cstdlib>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>

#include "ggml-backend-impl.h"
#include "integrations/ggml/faults.h"
#include "integrations/ggml/host_options.h"
#include "integrations/ggml/pages.h"

namespace halmoe::ggml {
namespace {

std::optional<bool> pack_setting;
std::optional<bool> dense_setting;
bool host_offloads = true;
/// A GPU fetches mapped weights at a seventh of the rate of pinned ones, which loses to packing.
bool gpu_fetches_well = true;

/// The weights that the back end has accepted, of a model that has no context yet.
class Offer {
 public:
  void add(const ggml_tensor* w) {
    const std::scoped_lock lock(mutex_);
    if (bytes_.insert_or_assign(w->name, ggml_nbytes(w)).second) fits_.reset();
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    bytes_.clear();
    fits_ = true;
  }

  /// The answer stands until the offer grows, although the load itself takes memory.
  bool fits() {
    const std::scoped_lock lock(mutex_);
    if (fits_) return *fits_;
    double needed = 0;
    for (const auto& [name, bytes] : bytes_) needed += kRoomForEachByte * bytes;
    const double available = available_memory();
    fits_ = needed <= available;
    constexpr double kGibibyte = 1 << 30;
    if (!*fits_) {
      GGML_LOG_WARN(
          "halmoe: the weights stay in place: packing them needs %.1f GiB, and %.1f are free\n",
          needed / kGibibyte, available / kGibibyte);
    }
    return *fits_;
  }

 private:
  /// For the packed layout's padding, the rest of the model, and the attention cache.
  static constexpr double kRoomForEachByte = 1.2;

  std::map<std::string, std::size_t> bytes_;
  std::optional<bool> fits_ = true;
  std::mutex mutex_;
};

Offer offer;

std::optional<bool> read_switch(const std::string& name) {
  const char* variable = std::getenv(name.c_str());
  const std::string value = variable != nullptr ? variable : "";
  if (value.empty()) return std::nullopt;
  if (value != "0" && value != "1")
    throw std::invalid_argument(name + " is '" + value + "', but must be 0 or 1");
  return value == "1";
}

/// It asks each time, because a device may be registered after this back end.
bool any_offloading_gpu(const auto& satisfies) {
  for (std::size_t index = 0; host_offloads && index < ggml_backend_dev_count(); ++index) {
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
  const std::vector<std::string> arguments = command_line();
  host_offloads = offloads_products(arguments);
  gpu_fetches_well = !maps_weights(arguments) || caches_experts(arguments);
  offer.clear();
}

bool prefers_packing() {
  return pack_setting.value_or(!any_offloading_gpu([](ggml_backend_dev_t gpu) {
    return gpu_fetches_well && ggml_backend_dev_type(gpu) == GGML_BACKEND_DEVICE_TYPE_GPU;
  }));
}

bool is_on_offer(const ggml_tensor* w) {
  return w->buffer != nullptr && w->buffer->size == 0 &&
         w->buffer->usage == GGML_BACKEND_BUFFER_USAGE_ANY;
}

void note_offered_weight(const ggml_tensor* w) {
  offer.add(w);
}

void forget_offered_weights() {
  offer.clear();
}

bool packs_weights() noexcept {
  bool packs = false;
  guarded("sizing the weights",
          [&] { packs = prefers_packing() && (pack_setting.has_value() || offer.fits()); });
  return packs;
}

bool takes_dense_products() {
  return dense_setting.value_or(prefers_packing());
}

bool is_wanted_by_gpu(const ggml_tensor* product) {
  return any_offloading_gpu([&](ggml_backend_dev_t gpu) {
    return ggml_backend_dev_supports_op(gpu, product) && ggml_backend_dev_offload_op(gpu, product);
  });
}

}  // namespace halmoe::ggml
