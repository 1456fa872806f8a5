#include "tests/reference/array.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace halmoe::reference {
namespace {

// GCC 12 has no _Float16 for C++ on Arm.
#ifdef __aarch64__
using Float16 = __fp16;
#else
using Float16 = _Float16;
#endif

struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(double value) {
    int exponent = 0;
    std::frexp(value, &exponent);
    const int last_place = std::max(exponent, -125) - 8;
    const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
    bits = std::bit_cast<std::uint32_t>(static_cast<float>(rounded)) >> 16;
  }
  explicit operator double() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
};

template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  using enum DType;
  // clang-format off
  switch (dtype) {
    case boolean: return visit(bool{});
    case i8: return visit(std::int8_t{});
    case i16: return visit(std::int16_t{});
    case i32: return visit(std::int32_t{});
    case i64: return visit(std::int64_t{});
    case u8: return visit(std::uint8_t{});
    case u16: return visit(std::uint16_t{});
    case u32: return visit(std::uint32_t{});
    case u64: return visit(std::uint64_t{});
    case f16: return visit(Float16{});
    case bf16: return visit(BFloat16{});
    case f32: return visit(float{});
    case f64: return visit(double{});
    default: throw std::invalid_argument("a complex element is not a double");
  }
  // clang-format on
}

double load(DType dtype, const std::byte* address) {
  return with_type(dtype, [&](auto element) {
    std::memcpy(&element, address, sizeof(element));
    return static_cast<double>(element);
  });
}

void store(DType dtype, std::byte* address, double value) {
  with_type(dtype, [&]<class Element>(Element) {
    const auto element = static_cast<Element>(value);
    std::memcpy(address, &element, sizeof(element));
  });
}

/// Calls `visit(address)` for each element, or each part of a complex one, in row-major order.
void for_each_part(const ConstTensor& tensor, const auto& visit) {
  const int64_t count = count_of(tensor.shape());
  if (count == 0) return;
  const int bytes = size_of(tensor.dtype());
  const int part_bytes = size_of(part_type(tensor.dtype()));
  const int64_t width = tensor.rank() == 0 ? 1 : tensor.shape()[tensor.rank() - 1];
  const int64_t step = width == 1 ? 0 : tensor.strides()[tensor.rank() - 1] * bytes;
  for (int64_t first = 0; first < count; first += width) {
    std::byte* const row = address_of(tensor, first);
    for (int64_t i = 0; i < width; ++i) {
      for (int part = 0; part < bytes; part += part_bytes) visit(row + i * step + part);
    }
  }
}

/// Aligned as PyTorch's tensors are, and null when empty as they often are.
std::shared_ptr<std::byte> poisoned(int64_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  if (posix_memalign(&memory, 64, bytes) != 0) throw std::bad_alloc();
  return {static_cast<std::byte*>(std::memset(memory, 0xff, bytes)), std::free};
}

}  // namespace

int64_t count_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Dims coordinates_of(int64_t position, const Dims& shape) {
  Dims coordinates = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    coordinates[axis] = position % shape[axis];
    position /= shape[axis];
  }
  return coordinates;
}

int64_t position_of(const Dims& coordinates, const Dims& shape) {
  if (coordinates.size() != shape.size()) throw std::out_of_range("ranks differ");
  int64_t position = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (coordinates[axis] < 0 || coordinates[axis] >= shape[axis]) {
      throw std::out_of_range("no such element");
    }
    position = position * shape[axis] + coordinates[axis];
  }
  return position;
}

std::byte* address_of(const ConstTensor& tensor, int64_t position) {
  int64_t offset = 0;
  for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
    offset += position % tensor.shape()[axis] * tensor.strides()[axis];
    position /= tensor.shape()[axis];
  }
  return static_cast<std::byte*>(const_cast<void*>(tensor.data())) +
         offset * size_of(tensor.dtype());
}

Array::Array(std::shared_ptr<std::byte> storage, const Tensor& view)
    : Tensor(view), storage_(std::move(storage)) {}

Array::Array(const std::shared_ptr<std::byte>& storage, DType dtype, const Dims& shape)
    : Array(storage, Tensor(storage.get(), dtype, shape)) {}

Array::Array(DType dtype, const Dims& shape)
    : Array(poisoned(count_of(shape) * size_of(dtype)), dtype, shape) {}

Array::Array(DType dtype, const Dims& shape, const std::vector<double>& values)
    : Array(dtype, shape) {
  const DType part = part_type(dtype);
  if (std::ssize(values) * size_of(part) != size() * size_of(dtype)) {
    throw std::invalid_argument("values do not fit the shape");
  }
  auto next = values.begin();
  for_each_part(*this, [&](std::byte* address) { store(part, address, *next++); });
}

Array Array::filled(DType dtype, const Dims& shape, double value) {
  return {dtype, shape, std::vector(count_of(shape), value)};
}

Array Array::random(Random& random, DType dtype, const Dims& shape, double scale) {
  // A large array repeats a run of prime length, so that no two of its rows are alike.
  constexpr int64_t kPeriod = 1'000'003;
  const Array array(dtype, shape);
  std::uniform_real_distribution<double> uniform(-scale, scale);
  const int64_t count = array.size();
  for (int64_t i = 0; i < std::min(count, kPeriod); ++i) array.set(i, uniform(random));
  for (int64_t i = kPeriod; i < count; i += kPeriod) {
    std::memcpy(address_of(array, i), array.data(), std::min(kPeriod, count - i) * size_of(dtype));
  }
  return array;
}

int64_t Array::size() const {
  return count_of(shape());
}

double Array::operator[](int64_t position) const {
  return load(dtype(), address_of(*this, position));
}

double Array::at(const Dims& coordinates) const {
  return (*this)[position_of(coordinates, shape())];
}

void Array::set(int64_t position, double value) const {
  store(dtype(), address_of(*this, position), value);
}

std::vector<double> Array::values() const {
  return values_of(*this);
}

Array Array::restrided(const Dims& shape, const Dims& strides, int64_t offset) const {
  auto* first = static_cast<std::byte*>(data());
  if (first != nullptr) first += offset * size_of(dtype());
  return {storage_, Tensor(first, dtype(), shape, strides)};
}

Array Array::slice(int axis, int64_t first, int64_t count, int64_t step) const {
  Dims new_shape = shape();
  Dims new_strides = strides();
  new_shape[axis] = count;
  new_strides[axis] *= step;
  return restrided(new_shape, new_strides, first * strides()[axis]);
}

Array Array::entry(int64_t index) const {
  if (rank() == 0 || index < 0 || index >= shape()[0]) throw std::out_of_range("no such entry");
  return restrided(std::span(shape().begin() + 1, shape().end()),
                   std::span(strides().begin() + 1, strides().end()),
                   size() == 0 ? 0 : index * strides()[0]);
}

Array Array::transposed() const {
  Dims new_shape = shape();
  Dims new_strides = strides();
  std::swap(new_shape[rank() - 1], new_shape[rank() - 2]);
  std::swap(new_strides[rank() - 1], new_strides[rank() - 2]);
  return restrided(new_shape, new_strides);
}

std::vector<double> values_of(const ConstTensor& tensor) {
  const DType part = part_type(tensor.dtype());
  std::vector<double> values;
  values.reserve(count_of(tensor.shape()));
  for_each_part(tensor, [&](const std::byte* address) { values.push_back(load(part, address)); });
  return values;
}

void copy_elements(const ConstTensor& from, const Tensor& to) {
  for (int64_t i = 0, count = count_of(from.shape()); i < count; ++i) {
    std::memcpy(address_of(to, i), address_of(from, i), size_of(from.dtype()));
  }
}

DType part_type(DType dtype) {
  if (dtype == DType::c64) return DType::f32;
  return dtype == DType::c128 ? DType::f64 : dtype;
}

double rounded(DType dtype, double value) {
  return with_type(dtype, [&]<class Element>(Element) {
    return static_cast<double>(static_cast<Element>(value));
  });
}

double relative_error(const Array& actual, const Array& expected) {
  if (actual.shape() != expected.shape()) throw std::invalid_argument("shapes differ");
  double error = 0;
  double norm = 0;
  for (int64_t i = 0, count = actual.size(); i < count; ++i) {
    const double value = expected[i];
    const double difference = actual[i] - value;
    error += difference * difference;
    norm += value * value;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

Array random_expert_ids(Random& random, int64_t tokens, int64_t top_k, int64_t experts,
                        double skew) {
  const Array ids(DType::i32, {tokens, top_k});
  std::exponential_distribution<double> wait;
  std::vector<std::pair<double, int64_t>> race(experts);
  for (int64_t token = 0; token < tokens; ++token) {
    for (int64_t e = 0; e < experts; ++e) {
      race[e] = {wait(random) * std::pow(static_cast<double>(e + 1), skew), e};
    }
    std::partial_sort(race.begin(), race.begin() + top_k, race.end());
    for (int64_t slot = 0; slot < top_k; ++slot) {
      ids.set(token * top_k + slot, static_cast<double>(race[slot].second));
    }
  }
  return ids;
}

}  // namespace halmoe::reference
