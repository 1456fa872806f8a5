// What every C function does: read its arguments into the C++ types, and let no exception out.
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <type_traits>

#include "runtime/src/c/handles.h"

namespace halmoe::c {

/// Call it while an exception is being handled. It keeps the message for `halmoe_last_error`.
halmoe_status status_of_exception(const char* operation) noexcept;

/// Reads the arguments of one call. Its errors name the operation and the argument.
class Reader {
 public:
  explicit Reader(const char* operation) : operation_(operation) {}

  [[noreturn]] void fail(const char* name, const std::string& predicate,
                         ErrorKind kind = ErrorKind::value) const;

  /// Throws if the pointer is null.
  template <class Value>
  Value& required(const char* name, Value* pointer) const {
    if (pointer == nullptr) fail(name, "is null");
    return *pointer;
  }

  Context& context(halmoe_context* handle) const { return required("context", handle).object; }
  const Weights& weights(const char* name, const halmoe_weights* handle) const {
    return required(name, handle).object;
  }

  [[nodiscard]] Tensor tensor(const char* name, const DLTensor* given) const;
  [[nodiscard]] std::optional<Tensor> optional_tensor(const char* name,
                                                      const DLTensor* given) const;
  [[nodiscard]] Dims dims(const char* name, const halmoe_dims& given) const;
  void write_shape(const Dims& shape, halmoe_dims* out) const;
  [[nodiscard]] std::optional<Device> optional_device(const DLDevice* given) const;
  void write_device(Device device, DLDevice* out) const;
  void write_counts(CacheCounts counts, halmoe_cache_counts* out) const;

  /// The library refuses any value of the enum that it does not know.
  template <class Enum>
  [[nodiscard]] Enum choice(const char* name, std::int32_t value) const {
    if (value < 0 || value > UINT8_MAX) fail(name, "is unknown");
    return static_cast<Enum>(value);
  }
  /// For an enumeration whose 0 means the default, and whose other values are C++'s plus one.
  template <class Enum>
  [[nodiscard]] std::optional<Enum> optional_choice(const char* name, std::int32_t value) const {
    if (value == 0) return std::nullopt;
    return choice<Enum>(name, value < 0 ? value : value - 1);
  }

  /// A copy of a struct that starts with its own size. Fields that an older caller lacks are zero.
  template <class Struct>
  [[nodiscard]] Struct options(const char* name, const Struct* given) const {
    // A field that a later release adds must not lie where an older caller has padding.
    static_assert(std::has_unique_object_representations_v<Struct>);
    Struct known{};
    if (given != nullptr) std::memcpy(&known, given, known_bytes(name, given, sizeof(Struct)));
    if constexpr (requires { known.reserved; }) {
      if (known.reserved != 0) fail(name, "has a field `reserved` that is not 0");
    }
    return known;
  }

 private:
  /// Throws if the size is no struct's, or if a newer caller sets a field beyond `bytes`.
  std::size_t known_bytes(const char* name, const void* given, std::size_t bytes) const;

  const char* operation_;
};

template <class Value>
std::optional<Value> optional_value(const Value* given) {
  return given != nullptr ? std::optional(*given) : std::nullopt;
}

/// For an option that 0 leaves unset.
inline std::optional<std::int64_t> unless_zero(std::int64_t given) {
  return given != 0 ? std::optional(given) : std::nullopt;
}

/// The reverse of `Reader::optional_choice`.
template <class Enum>
std::int32_t number_of(std::optional<Enum> value) {
  return value ? static_cast<std::int32_t>(*value) + 1 : 0;
}

/// Calls `work(reader)`.
halmoe_status run(const char* operation, const auto& work) noexcept {
  try {
    work(Reader(operation));
    return HALMOE_OK;
  } catch (...) {
    return status_of_exception(operation);
  }
}

/// Gives the caller the handle that `make(reader)` returns.
template <class Handle>
halmoe_status create(const char* operation, Handle** out, const auto& make) {
  return run(operation, [&](const Reader& read) {
    read.required("the place for the new handle", out) = nullptr;
    *out = new Handle(make(read));
  });
}

}  // namespace halmoe::c
