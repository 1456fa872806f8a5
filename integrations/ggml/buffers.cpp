#include "integrations/ggml/buffers.h"

#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "ggml-backend-impl.h"
#include "ggml-cpp.h"
#include "integrations/ggml/faults.h"
#include "integrations/ggml/pages.h"
#include "integrations/ggml/policy.h"
#include "integrations/ggml/tensors.h"

namespace halmoe::ggml {
namespace {

const ggml_tensor* owner_of(const ggml_tensor* tensor) {
  return tensor->view_src != nullptr ? tensor->view_src : tensor;
}

/// Contexts on several threads may share a model, so each method locks.
class PackingBuffer {
 public:
  /// It is empty after a write to a part of its tensor, which cannot be packed by itself.
  using Entry = std::optional<PackedWeights>;

  explicit PackingBuffer(ggml_backend_buffer_ptr plain) : plain_(std::move(plain)) {
    ask_for_huge_pages(base(), plain_->size);  // Spares the loader most of its page faults.
  }

  static PackingBuffer& of(ggml_backend_buffer_t buffer) {
    return *static_cast<PackingBuffer*>(buffer->context);
  }

  [[nodiscard]] void* base() const { return ggml_backend_buffer_get_base(plain_.get()); }

  /// Null while the tensor has ggml's layout.
  const Entry* find(const ggml_tensor* tensor) {
    const std::scoped_lock lock(mutex_);
    const auto entry = packed_.find(owner_of(tensor)->data);
    return entry != packed_.end() ? &entry->second : nullptr;
  }

  void pack(const ggml_tensor* tensor) {
    const std::scoped_lock lock(mutex_);
    if (packed_.contains(tensor->data)) return;
    // llama.cpp locks only what it can read. Here that leaves the weights that stay as they are,
    // and the packed copies.
    if (packed_.empty() && host_locks_memory()) {
      is_locked_ = true;
      lock_pages(base(), plain_->size);
    }
    // llama.cpp has not given its thread count yet. These threads end with the Context.
    Context context({.allocator = is_locked_ ? locking_allocator() : Allocator{}});
    packed_.emplace(tensor->data,
                    PackedWeights(context, weights_at(tensor->data, tensor),
                                  {.precision = Precision::int8, .batch_invariant = false}));
    release_pages(tensor->data, ggml_nbytes(tensor));
  }

  void write(ggml_tensor* tensor, const void* data, std::size_t offset, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    if (tensor->view_src == nullptr && bytes == ggml_nbytes(tensor)) packed_.erase(tensor->data);
    if (const auto entry = packed_.find(owner_of(tensor)->data); entry != packed_.end())
      entry->second.reset();
    std::memcpy(static_cast<std::byte*>(tensor->data) + offset, data, bytes);
  }

  void clear(std::uint8_t value) {
    const std::scoped_lock lock(mutex_);
    packed_.clear();
    ggml_backend_buffer_clear(plain_.get(), value);
  }

 private:
  /// Holds every tensor as ggml lays it out, and gives back the pages of each that is packed.
  ggml_backend_buffer_ptr plain_;
  /// By the address of the data, since ggml may pass a copy of the tensor's struct.
  std::unordered_map<const void*, Entry> packed_;
  bool is_locked_ = false;
  std::mutex mutex_;
};

void get_tensor(ggml_backend_buffer_t /*buffer*/, const ggml_tensor* tensor, void* data,
                std::size_t offset, std::size_t bytes) {
  if (is_packed(tensor)) {
    // The call has no status, and a caller that went on would save zeros for weights.
    GGML_ABORT("halmoe: %s is packed, and cannot be read back; set HALMOE_GGML_PACK=0",
               tensor->name);
  }
  std::memcpy(data, static_cast<const std::byte*>(tensor->data) + offset, bytes);
}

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

/// A buffer's use is not known as it is allocated. ggml marks one for a graph's results before it
/// places a tensor in it, and one for weights only afterwards.
ggml_status init_tensor(ggml_backend_buffer_t buffer, ggml_tensor* /*tensor*/) {
  if (buffer->usage != GGML_BACKEND_BUFFER_USAGE_COMPUTE) buffer->buft = &packed_type;
  return GGML_STATUS_SUCCESS;
}

constexpr ggml_backend_buffer_i kPackingBuffer{
    .free_buffer = [](ggml_backend_buffer_t buffer) { delete &PackingBuffer::of(buffer); },
    .get_base = [](ggml_backend_buffer_t buffer) { return PackingBuffer::of(buffer).base(); },
    .init_tensor = init_tensor,
    .set_tensor =
        [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data, std::size_t offset,
           std::size_t bytes) { PackingBuffer::of(buffer).write(tensor, data, offset, bytes); },
    .get_tensor = get_tensor,
    .clear = [](ggml_backend_buffer_t buffer,
                std::uint8_t value) { PackingBuffer::of(buffer).clear(value); }};

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, std::size_t bytes) {
  ggml_backend_buffer_ptr plain(allocate_plain(type, bytes));
  if (!plain || !packs_weights()) return plain.release();

  ggml_backend_buffer_t buffer = nullptr;
  guarded("allocating a buffer", [&] {
    auto state = std::make_unique<PackingBuffer>(std::move(plain));
    buffer = ggml_backend_buffer_init(type, kPackingBuffer, nullptr, bytes);
    buffer->context = state.release();
  });
  return buffer;
}

ggml_backend_buffer_type host_type{
    .iface = {.get_name = [](ggml_backend_buffer_type_t) { return "halmoe"; },
              .alloc_buffer = allocate,
              .get_alignment = alignment,
              .is_host = [](ggml_backend_buffer_type_t) { return true; }}};

const PackingBuffer::Entry* find_packed(const ggml_tensor* tensor) {
  return is_packable(tensor) ? PackingBuffer::of(owner_of(tensor)->buffer).find(tensor) : nullptr;
}

}  // namespace

ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t device) {
  [[maybe_unused]] static const auto* const kOwner = host_type.device = packed_type.device = device;
  return &host_type;
}

bool can_address(ggml_backend_buffer_type_t type) {
  return type == &packed_type || ggml_backend_buft_is_host(type);
}

bool is_packable(const ggml_tensor* tensor) {
  const ggml_tensor* owner = owner_of(tensor);
  // Single matrices of floats are left alone: they are norms and biases, which ggml must read.
  return owner->buffer != nullptr && owner->buffer->iface.get_tensor == get_tensor &&
         owner->buffer->buft == &packed_type &&
         owner->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS && is_weight_matrix(owner) &&
         (ggml_is_quantized(owner->type) || owner->ne[2] > 1);
}

void pack(const ggml_tensor* tensor) {
  if (tensor->view_src == nullptr && is_packable(tensor))
    PackingBuffer::of(tensor->buffer).pack(tensor);
}

bool is_packed(const ggml_tensor* tensor) {
  return find_packed(tensor) != nullptr;
}

Weights weights_of(const ggml_tensor* tensor) {
  const PackingBuffer::Entry* packed = find_packed(tensor);
  if (packed == nullptr) return weights_at(tensor->data, tensor);
  if (tensor->view_src == nullptr && packed->has_value()) return **packed;
  throw std::runtime_error(std::string(owner_of(tensor)->name) +
                           " is packed, and cannot be read or written in part; set "
                           "HALMOE_GGML_PACK=0");
}

std::size_t bytes_of_weights(const ggml_tensor* tensor) {
  const PackingBuffer::Entry* packed = find_packed(tensor);
  return packed != nullptr && packed->has_value() ? (*packed)->nbytes() : ggml_nbytes(tensor);
}

}  // namespace halmoe::ggml
