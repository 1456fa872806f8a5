#include "tests/reference/xla.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <stdexcept>

namespace halmoe::reference {
namespace {

using std::uint64_t;

bool contains(const Dims& axes, int64_t axis) {
  return std::ranges::count(axes, axis) > 0;
}

Dims with_inserted(const Dims& dims, int64_t place, int64_t value) {
  std::vector<int64_t> values(dims.begin(), dims.end());
  if (place < 0 || place > dims.size()) throw std::out_of_range("no such axis");
  values.insert(values.begin() + place, value);
  return values;
}

/// Gather's terms serve both: scatter's windows are slices of `dst`.
class Windows {
 public:
  Windows(const Dims& operand, const Array& index, const XlaGatherOptions& numbers)
      : operand_(operand),
        index_(index),
        numbers_(numbers),
        vector_axis_(numbers.index_vector_dim.value_or(std::max(index.rank() - 1, 0))),
        sizes_(numbers.slice_sizes) {
    for (int axis = 0; axis < index.rank(); ++axis) {
      if (axis != vector_axis_) batch_.push_back(index.shape()[axis]);
    }
    for (int axis = 0; axis < operand.size(); ++axis) {
      if (is_left_out(axis, numbers)) sizes_[axis] = 1;
    }
  }

  static bool is_left_out(int axis, const XlaGatherOptions& numbers) {
    return contains(numbers.collapsed_slice_dims, axis) ||
           contains(numbers.operand_batching_dims, axis);
  }

  /// Of the tensor that holds a window for each index vector.
  [[nodiscard]] Dims shape() const { return interleaved(batch_, sizes_); }

  /// Calls `visit(position in the operand, position in that tensor)`, vector by vector.
  void for_each(const auto& visit) const {
    const Dims sequence = shape();
    for (int64_t vector = 0; vector < count_of(batch_); ++vector) {
      const Dims batch = coordinates_of(vector, batch_);
      const std::optional<Dims> start = start_of(batch);
      for (int64_t element = 0; start && element < count_of(sizes_); ++element) {
        const Dims within = coordinates_of(element, sizes_);
        Dims at = *start;
        bool is_inside = true;
        for (int axis = 0; axis < at.size(); ++axis) {
          at[axis] += within[axis];
          is_inside = is_inside && at[axis] >= 0 && at[axis] < operand_[axis];
        }
        if (is_inside) {
          visit(position_of(at, operand_), position_of(interleaved(batch, within), sequence));
        }
      }
    }
  }

 private:
  [[nodiscard]] Dims interleaved(Dims batch, const Dims& window) const {
    for (int axis = 0, next = 0; axis < operand_.size(); ++axis) {
      if (is_left_out(axis, numbers_)) continue;
      batch = with_inserted(batch, numbers_.offset_dims[next++], window[axis]);
    }
    return batch;
  }

  /// Nothing for a window that is dropped.
  [[nodiscard]] std::optional<Dims> start_of(const Dims& batch) const {
    Dims start = std::vector(operand_.size(), 0);
    for (int entry = 0; entry < numbers_.start_index_map.size(); ++entry) {
      const int axis = numbers_.start_index_map[entry];
      const bool is_explicit = vector_axis_ < index_.rank();
      const double given =
          index_.at(is_explicit ? with_inserted(batch, vector_axis_, entry) : batch);
      start[axis] = static_cast<int64_t>(std::clamp(given, -0x1p40, 0x1p40));
      const int64_t last = operand_[axis] - sizes_[axis];
      if (start[axis] >= 0 && start[axis] <= last) continue;
      if (numbers_.out_of_bounds == OutOfBounds::error) throw std::out_of_range("no such window");
      if (numbers_.out_of_bounds == OutOfBounds::drop) return std::nullopt;
      if (numbers_.out_of_bounds == OutOfBounds::clip) start[axis] = start[axis] < 0 ? 0 : last;
    }
    for (int pair = 0; pair < numbers_.operand_batching_dims.size(); ++pair) {
      const int64_t axis = numbers_.start_indices_batching_dims[pair];
      start[numbers_.operand_batching_dims[pair]] = batch[axis - (axis > vector_axis_ ? 1 : 0)];
    }
    return start;
  }

  Dims operand_;
  const Array& index_;
  XlaGatherOptions numbers_;
  int64_t vector_axis_;
  Dims sizes_;
  Dims batch_;
};

void combine_integers(ReduceMode mode, DType dtype, std::byte* target, const std::byte* update) {
  const int bytes = std::min(size_of(dtype), 8);
  uint64_t a = 0;
  uint64_t b = 0;
  std::memcpy(&a, target, bytes);
  std::memcpy(&b, update, bytes);
  const bool is_signed = dtype >= DType::i8 && dtype <= DType::i64;
  const uint64_t sign = is_signed ? uint64_t{1} << (8 * bytes - 1) : 0;
  const bool is_less = (a ^ sign) < (b ^ sign);
  if (mode == ReduceMode::sum) b = dtype == DType::boolean ? a | b : a + b;
  if (mode == ReduceMode::prod) b *= a;
  if (mode == (is_less ? ReduceMode::min : ReduceMode::max)) b = a;
  std::memcpy(target, &b, bytes);
}

/// `a` and `b` are one number each, or the parts of one.
void combine_floats(ReduceMode mode, DType dtype, std::span<double> a, std::span<const double> b) {
  const auto round = [&](double value) {
    return rounded(part_type(dtype) == DType::f64 ? DType::f64 : DType::f32, value);
  };
  if (mode == ReduceMode::prod && a.size() == 2) {
    const double real = round(round(a[0] * b[0]) - round(a[1] * b[1]));
    a[1] = round(round(a[0] * b[1]) + round(a[1] * b[0]));
    a[0] = real;
    return;
  }
  for (std::size_t part = 0; part < a.size(); ++part) {
    double& old = a[part];
    const double update = b[part];
    const bool is_new_extremum = mode == ReduceMode::min ? update < old : update > old;
    if (mode == ReduceMode::sum || mode == ReduceMode::prod) {
      old = round(mode == ReduceMode::sum ? old + update : old * update);
    } else if (mode == ReduceMode::replace || is_new_extremum || std::isnan(update)) {
      old = update;
    }
  }
}

}  // namespace

Array xla_scatter(const Array& dst, const Array& index, const Array& src,
                  const XlaScatterOptions& options) {
  XlaGatherOptions numbers{.offset_dims = options.update_window_dims,
                           .collapsed_slice_dims = options.inserted_window_dims,
                           .start_index_map = options.scattered_dims_to_operand_dims,
                           .index_vector_dim = options.index_vector_dim,
                           .operand_batching_dims = options.input_batching_dims,
                           .start_indices_batching_dims = options.scatter_indices_batching_dims,
                           .out_of_bounds = options.out_of_bounds};
  for (int axis = 0, next = 0; axis < dst.rank(); ++axis) {
    numbers.slice_sizes.push_back(
        Windows::is_left_out(axis, numbers) ? 1 : src.shape()[numbers.offset_dims[next++]]);
  }
  const Windows windows(dst.shape(), index, numbers);
  if (windows.shape() != src.shape()) throw std::out_of_range("src does not fit");
  const DType dtype = dst.dtype();
  if (dtype <= DType::u64) {
    Array out(dtype, dst.shape());
    copy_elements(dst, out);
    windows.for_each([&](int64_t to, int64_t from) {
      combine_integers(options.reduce_mode, dtype, address_of(out, to), address_of(src, from));
    });
    return out;
  }
  const int parts = part_type(dtype) == dtype ? 1 : 2;
  std::vector<double> out = dst.values();
  const std::vector<double> updates = src.values();
  windows.for_each([&](int64_t to, int64_t from) {
    combine_floats(options.reduce_mode, dtype, std::span(out).subspan(to * parts, parts),
                   std::span(updates).subspan(from * parts, parts));
  });
  return {dtype, dst.shape(), out};
}

Array xla_gather(const Array& src, const Array& index, const XlaGatherOptions& options) {
  const Windows windows(src.shape(), index, options);
  Array out(src.dtype(), windows.shape());
  windows.for_each([&](int64_t from, int64_t to) {
    std::memcpy(address_of(out, to), address_of(src, from), size_of(src.dtype()));
  });
  return out;
}

}  // namespace halmoe::reference
