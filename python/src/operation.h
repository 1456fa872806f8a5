// What every binding does: read Python's arguments, make the result, and run without the GIL.
#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "halmoe/halmoe.h"
#include "python/src/arrays/arrays.h"
#include "python/src/cuda.h"
#include "python/src/gil.h"
#include "python/src/signals.h"
#include "python/src/threads.h"
#include "runtime/src/core/interruption.h"

namespace halmoe::python {

/// An array for a result, and its view.
struct Output {
  nb::object array;
  Tensor view;
};

/// The base of the package's QuantizedTensor.
struct QuantizedBase {};

/// What an argument holds, which decides how it may be given.
struct Role {
  /// `[]` is then of an integer type.
  bool is_index = false;
  /// Logits or routing weights: float64 and literals become float32.
  bool is_score = false;
  /// It has a row for each token, and several leading axes are merged into one.
  bool is_by_token = false;
};

inline constexpr Role kIndices{.is_index = true};
inline constexpr Role kScores{.is_score = true};
inline constexpr Role kTokenRows{.is_by_token = true};
inline constexpr Role kTokenIds{.is_index = true, .is_by_token = true};
inline constexpr Role kTokenScores{.is_score = true, .is_by_token = true};

/// One call from Python. The views that it gives are valid while it lives.
class Operation {
 public:
  explicit Operation(const char* name) : name_(name) {}

  [[noreturn]] void fail(ErrorKind kind, const std::string& argument,
                         const std::string& predicate) const;

  ConstTensor tensor(const char* argument, nb::handle object, Role role = {});
  std::optional<ConstTensor> optional_tensor(const char* argument, nb::handle object,
                                             Role role = {});
  /// A contiguous copy of `object`, which `tensor` gave `view` for.
  ConstTensor copy_of(nb::handle object, const ConstTensor& view);
  QuantizedTensor quantized(const char* argument, nb::handle object);
  /// An array or a QuantizedTensor, a list of matrices of either kind, or a PackedWeights.
  Weights weights(const char* argument, nb::handle object);

  /// The leading axes of the arguments that have had several. Empty if none has.
  [[nodiscard]] const Dims& token_axes() const { return token_axes_; }
  /// Counts in an argument of this shape. Throws if its leading axes differ from those.
  void add_token_axes(const char* argument, const Dims& shape);

  [[nodiscard]] std::int64_t integer(const char* argument, nb::handle object) const;
  [[nodiscard]] std::optional<std::int64_t> optional_integer(const char* argument,
                                                             nb::handle object) const;
  /// Any iterable of integers.
  [[nodiscard]] Dims dims(const char* argument, nb::handle values) const;
  [[nodiscard]] float number(const char* argument, nb::handle object) const;
  [[nodiscard]] std::optional<float> optional_number(const char* argument, nb::handle object) const;

  [[nodiscard]] QuantFormat format(nb::handle object) const;
  [[nodiscard]] Scoring scoring(nb::handle object) const;
  [[nodiscard]] std::optional<Precision> precision(nb::handle object) const;

  /// `names` are the enumerators', in order.
  template <class Enum>
  [[nodiscard]] Enum choice(const char* argument, nb::handle object,
                            std::initializer_list<const char*> names) const {
    return static_cast<Enum>(position_of(argument, object, names));
  }

  /// `out`, or if that is None a new array: a PyTorch tensor if `first` is one.
  Output output(nb::handle out, nb::handle first, DType dtype, const Dims& shape);

  /// As `output`, for a result [T, D] whose array has the tokens' leading axes in place of T.
  Output output_by_token(nb::handle out, nb::handle first, DType dtype, const Dims& shape);

  /// Returns `work(context)`, run without the GIL. A signal handler that raises stops it.
  auto run(const auto& work) { return run_in(thread_context(), work); }

  /// Makes `run_on_device` run there, wherever the tensors are.
  void choose_device(std::optional<Device> device) { device_ = device.value_or(device_); }

  /// As `run`, for an operation that is also offered on CUDA.
  auto run_on_device(const auto& work) {
    return run_in(device_.type == DeviceType::cpu ? thread_context() : cuda_context(device_), work);
  }

 private:
  auto run_in(Context& context, const auto& work) {
    const auto released = [&] {
      try {
        const GilReleased gil;
        const internal::Interruption interruption(run_signal_handlers);
        return work(context);
      } catch (const internal::Interrupted&) {
        const nb::python_error raised;
        mark_written();
        throw nb::python_error(raised);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::device) mark_written();
        throw;
      }
    };
    if constexpr (std::is_void_v<decltype(work(context))>) {
      released();
      mark_written();
    } else {
      return released();  // It makes an object, and writes no array.
    }
  }

  /// Autograd must notice that a tensor it has saved is overwritten.
  void mark_written() const;
  Tensor keep(ImportedArray array);
  Tensor import(const char* argument, nb::handle object, bool is_written);
  [[nodiscard]] int position_of(const char* argument, nb::handle object,
                                std::initializer_list<const char*> names) const;

  const char* name_;
  Device device_;  ///< Of the tensors so far. The library refuses a mixture.
  ArrayImporter importer_;
  std::vector<nb::object> owners_;
  std::vector<nb::handle> written_tensors_;
  Dims token_axes_;
  const char* first_with_token_axes_ = nullptr;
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
