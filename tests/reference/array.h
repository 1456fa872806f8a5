// An owning tensor whose elements read and write as doubles.
#pragma once

#include <cstdint>
#include <memory>
#include <random>
#include <vector>

#include "halmoe/halmoe.h"

namespace halmoe::reference {

using std::int64_t;
using Random = std::mt19937_64;

/// Copies share their elements. Positions are row-major, whatever the strides.
class Array : public Tensor {
 public:
  /// Contiguous and poisoned: floats are NaN, and integers have every bit set.
  Array(DType dtype, const Dims& shape);
  /// `values` are as `values_of` gives them.
  Array(DType dtype, const Dims& shape, const std::vector<double>& values);
  /// A view that keeps `storage` alive.
  Array(std::shared_ptr<std::byte> storage, const Tensor& view);

  static Array filled(DType dtype, const Dims& shape, double value);
  /// Uniform in [-scale, scale].
  static Array random(Random& random, DType dtype, const Dims& shape, double scale = 1);

  [[nodiscard]] int64_t size() const;
  [[nodiscard]] double operator[](int64_t position) const;
  [[nodiscard]] double at(const Dims& coordinates) const;
  void set(int64_t position, double value) const;
  [[nodiscard]] std::vector<double> values() const;

  /// Views.
  [[nodiscard]] Array slice(int axis, int64_t first, int64_t count, int64_t step = 1) const;
  [[nodiscard]] Array entry(int64_t index) const;
  /// Swaps the last two axes.
  [[nodiscard]] Array transposed() const;
  /// `offset` is in elements, from this array's first.
  [[nodiscard]] Array restrided(const Dims& shape, const Dims& strides, int64_t offset = 0) const;

 private:
  Array(const std::shared_ptr<std::byte>& storage, DType dtype, const Dims& shape);

  std::shared_ptr<std::byte> storage_;
};

int64_t count_of(const Dims& shape);

/// The coordinates of a row-major position, and the reverse, which throws outside the shape.
Dims coordinates_of(int64_t position, const Dims& shape);
int64_t position_of(const Dims& coordinates, const Dims& shape);

/// Where the element at a row-major position is.
std::byte* address_of(const ConstTensor& tensor, int64_t position);

/// The elements in row-major order. A complex one is its two parts.
std::vector<double> values_of(const ConstTensor& tensor);

/// Copies between tensors of one shape and dtype, element by element.
void copy_elements(const ConstTensor& from, const Tensor& to);

/// The type of a complex number's parts, and any other type itself.
DType part_type(DType dtype);

/// The nearest value of a float type.
double rounded(DType dtype, double value);

/// |actual - expected| / |expected| in the Euclidean norm; NaN if either holds one.
double relative_error(const Array& actual, const Array& expected);

/// [tokens, top_k] int32, distinct within a token. A `skew` above 0 favours the low ids.
Array random_expert_ids(Random& random, int64_t tokens, int64_t top_k, int64_t experts,
                        double skew = 0);

}  // namespace halmoe::reference
