#include "integrations/ggml/buffers.h"

#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "ggml-backend-impl.h"
#include "ggml-cpp.h"
#include "integrations/ggml/faults.h"
#include "integrations/ggml/policy.h"
#include "integrations/ggml/tensors.h"

namespace halmoe::ggml {
namespace {

struct PackingBuffer {
  /// Gives every tensor an address. The pages of a packed one are never touched, so cost nothing.
  ggml_backend_buffer_ptr plain;
  /// An entry is empty after a write to a part of its tensor, which cannot be packed by itself.
  std::unordered_map<const ggml_tensor*, std::optional<PackedWeights>> packed;

  static PackingBuffer& of(ggml_backend_buffer_t buffer) {
    return *static_cast<PackingBuffer*>(buffer->context);
  }
};

const ggml_tensor* owner_of(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

/// Single matrices of floats are left alone: they are norms and biases, which ggml must read.
bool is_worth_packing(ggml_backend_buffer_t buffer, const ggml_tensor* tensor) {
  return buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS && is_weight_matrix(tensor) &&
         (ggml_is_quantized(tensor->type) || tensor->ne[2] > 1);
}

void set_tensor(ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data,
                std::size_t offset, std::size_t bytes) {
  auto& packed = PackingBuffer::of(buffer).packed;
  if (tensor->view_src == nullptr && bytes == ggml_nbytes(tensor)) {
    packed.erase(tensor);
    const auto pack = [&] {
      // llama.cpp has not given its thread count yet. These threads end with the Context.
      Context context;
      packed.emplace(tensor, PackedWeights(context, weights_at(data, tensor), {Precision::int8}));
    };
    // A weight that fails to pack is still served, in place.
    if (is_worth_packing(buffer, tensor) && guarded(tensor->name, pack) == GGML_STATUS_SUCCESS)
      return;
  } else if (const auto entry = packed.find(owner_of(tensor)); entry != packed.end()) {
    entry->second.reset();
    return;
  }
  std::memcpy(static_cast<std::byte*>(tensor->data) + offset, data, bytes);
}

void get_tensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* data,
                std::size_t offset, std::size_t bytes) {
  if (is_packed(tensor)) {
    GGML_LOG_ERROR("halmoe: %s is packed, and cannot be read back; set HALMOE_GGML_PACK=0\n",
                   tensor->name);
    return;
  }
  std::memcpy(data, static_cast<const std::byte*>(tensor->data) + offset, bytes);
}

constexpr ggml_backend_buffer_i kPackingBuffer{
    .free_buffer = [](ggml_backend_buffer_t buffer) { delete &PackingBuffer::of(buffer); },
    .get_base =
        [](ggml_backend_buffer_t buffer) {
          return ggml_backend_buffer_get_base(PackingBuffer::of(buffer).plain.get());
        },
    .set_tensor = set_tensor,
    .get_tensor = get_tensor,
    .clear =
        [](ggml_backend_buffer_t buffer, std::uint8_t value) {
          PackingBuffer::of(buffer).packed.clear();
          ggml_backend_buffer_clear(PackingBuffer::of(buffer).plain.get(), value);
        }};

ggml_backend_buffer_t allocate_plain(ggml_backend_buffer_type_t /*type*/, std::size_t bytes) {
  return ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
}

std::size_t alignment(ggml_backend_buffer_type_t /*type*/) {
  return ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type());
}

/// llama.cpp puts a LoRA adapter in the buffer type of its weight. That gets plain memory.
ggml_backend_buffer_type packed_type{
    .iface = {.get_name = [](ggml_backend_buffer_type_t) { return "halmoe_packed"; },
              .alloc_buffer = allocate_plain,
              .get_alignment = alignment}};

/// ggml allocates a model's weights as a list, and the results of a graph by size.
ggml_backend_buffer_t allocate_list(ggml_backend_buffer_type_t /*type*/, ggml_tensor** tensors,
                                    int count) {
  ggml_backend_buffer_ptr plain(
      ggml_backend_buft_alloc_buffer_n(ggml_backend_cpu_buffer_type(), tensors, count));
  if (!plain || !packs_weights()) return plain.release();

  ggml_backend_buffer_t inner = plain.get();
  ggml_backend_buffer_t buffer = nullptr;
  guarded("allocating weights", [&] {
    auto state = std::make_unique<PackingBuffer>(std::move(plain));
    buffer = ggml_backend_buffer_init(&packed_type, kPackingBuffer, nullptr, inner->size);
    buffer->context = state.release();
  });
  for (ggml_tensor* tensor : std::span(tensors, count)) {
    if (tensor->buffer == inner) tensor->buffer = buffer;
  }
  return buffer;
}

ggml_backend_buffer_type host_type{
    .iface = {.get_name = [](ggml_backend_buffer_type_t) { return "halmoe"; },
              .alloc_buffer = allocate_plain,
              .alloc_buffer_n = allocate_list,
              .get_alignment = alignment,
              .is_host = [](ggml_backend_buffer_type_t) { return true; }}};

const std::optional<PackedWeights>* find_packed(const ggml_tensor* tensor) {
  const ggml_tensor* owner = owner_of(tensor);
  if (owner->buffer == nullptr || owner->buffer->iface.set_tensor != set_tensor) return nullptr;
  const auto& packed = PackingBuffer::of(owner->buffer).packed;
  const auto entry = packed.find(owner);
  return entry != packed.end() ? &entry->second : nullptr;
}

}  // namespace

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device) {
  [[maybe_unused]] static const auto* const kOwner = host_type.device = packed_type.device = device;
  return &host_type;
}

bool can_address(ggml_backend_buffer_type_t type) {
  return type == &packed_type || ggml_backend_buft_is_host(type);
}

bool is_packed(const ggml_tensor* tensor) {
  return find_packed(tensor) != nullptr;
}

Weights weights_of(const ggml_tensor* tensor) {
  const std::optional<PackedWeights>* packed = find_packed(tensor);
  if (packed == nullptr) return weights_at(tensor->data, tensor);
  if (tensor->view_src == nullptr && packed->has_value()) return **packed;
  throw std::runtime_error(std::string(owner_of(tensor)->name) +
                           " is packed, and cannot be read or written in part; set "
                           "HALMOE_GGML_PACK=0");
}

std::size_t bytes_of_weights(const ggml_tensor* tensor) {
  const std::optional<PackedWeights>* packed = find_packed(tensor);
  return packed != nullptr && packed->has_value() ? (*packed)->nbytes() : ggml_nbytes(tensor);
}

}  // namespace halmoe::ggml
