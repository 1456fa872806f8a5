// What every binding does: read Python's arguments, make the result, and run without the GIL.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "halmoe/halmoe.h"
#include "python/src/cuda.h"
#include "python/src/frameworks.h"
#include "python/src/threads.h"

namespace halmoe::python {

/// An array for a result, and its view.
struct Output {
  nb::object array;
  Tensor view;
};

/// The base of the package's QuantizedTensor.
struct QuantizedBase {};

/// One call from Python. The views that it gives are valid while it lives.
class Operation {
 public:
  explicit Operation(const char* name) : name_(name) {}

  [[noreturn]] void fail(ErrorKind kind, const std::string& argument,
                         const std::string& predicate) const;

  ConstTensor tensor(const char* argument, nb::handle object);
  std::optional<ConstTensor> optional_tensor(const char* argument, nb::handle object);
  QuantizedTensor quantized(const char* argument, nb::handle object);
  /// An array or a QuantizedTensor, or a list of matrices of either kind.
  Weights weights(const char* argument, nb::handle object);

  [[nodiscard]] std::int64_t integer(const char* argument, nb::handle object) const;
  [[nodiscard]] std::optional<std::int64_t> optional_integer(const char* argument,
                                                             nb::handle object) const;
  [[nodiscard]] float number(const char* argument, nb::handle object) const;
  [[nodiscard]] std::optional<float> optional_number(const char* argument, nb::handle object) const;

  [[nodiscard]] QuantFormat format(nb::handle object) const;
  [[nodiscard]] Scoring scoring(nb::handle object) const;

  /// `names` are the enumerators', in order.
  template <class Enum>
  [[nodiscard]] Enum choice(const char* argument, nb::handle object,
                            std::initializer_list<const char*> names) const {
    return static_cast<Enum>(position_of(argument, object, names));
  }

  /// `out`, or if that is None a new array: a PyTorch tensor if `first` is one.
  Output output(nb::handle out, nb::handle first, DType dtype, const Dims& shape);

  /// Returns `work(context)`, run without the GIL.
  static auto run(const auto& work) {
    Context& context = thread_context();
    const nb::gil_scoped_release released;
    return work(context);
  }

  /// As `run`, for an operation that is also offered on CUDA.
  [[nodiscard]] auto run_on_device(const auto& work) const {
    if (device_.type == DeviceType::cpu) return run(work);
    Context& context = cuda_context(device_);
    const nb::gil_scoped_release released;
    return work(context);
  }

 private:
  Tensor import(const char* argument, nb::handle object, bool is_written);
  [[nodiscard]] int position_of(const char* argument, nb::handle object,
                                std::initializer_list<const char*> names) const;

  const char* name_;
  Device device_;  ///< Of the tensors so far. The library refuses a mixture.
  std::vector<nb::object> owners_;
};

/// A file declares one of these to add its functions to the module.
struct Bindings {
  using Define = void (*)(nb::module_&);
  explicit Bindings(Define define) noexcept;
};

/// Defines a function whose arguments are positional, and may be None.
template <auto function>
void define(nb::module_& module, const char* name) {
  []<class Result, class... Arguments>(nb::module_& scope, const char* as,
                                       Result (*)(Arguments...)) {
    scope.def(as, function, (static_cast<void>(sizeof(Arguments)), nb::arg().none())...);
  }(module, name, function);
}

}  // namespace halmoe::python
