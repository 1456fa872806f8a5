#include "tests/cpp/support.h"

#include <sys/mman.h>

#include <algorithm>

namespace halmoe::test {
namespace {

using reference::address_of;

struct Rounding {
  double relative;
  double absolute;
};

Rounding rounding_of(DType dtype) {
  if (dtype == f16) return {0x1p-11, 0x1p-25};
  return {dtype == bf16 ? 0x1p-8 : 0, 0};
}

Array storage_for(const Array& source, Layout layout) {
  Dims shape = source.shape();
  const int last = shape.size() - 1;
  const int64_t width = shape[last];
  if (layout == Layout::transposed && last > 0) {
    std::swap(shape[last], shape[last - 1]);
    return Array(source.dtype(), shape).transposed();
  }
  if (layout == Layout::padded || layout == Layout::every_other) {
    shape[last] = 2 * width + 3;
    return Array(source.dtype(), shape).slice(last, 1, width, layout == Layout::padded ? 1 : 2);
  }
  Array array(source.dtype(), shape);
  for (int axis = 0; layout == Layout::reversed && axis <= last; ++axis) {
    array = array.slice(axis, shape[axis] - 1, shape[axis], -1);
  }
  return array;
}

}  // namespace

testing::AssertionResult is_close(const Array& actual, const Array& expected, double slack) {
  if (actual.shape() != expected.shape()) {
    return testing::AssertionFailure() << "shapes " << actual.shape() << ", " << expected.shape();
  }
  const Values got = actual.values();
  const Values wanted = expected.values();
  double largest = 0;
  for (const double value : wanted) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const auto [relative, absolute] = rounding_of(actual.dtype());
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double bound = relative * std::abs(wanted[i]) + absolute + slack * largest;
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= bound) continue;
    return testing::AssertionFailure()
           << "element " << i << " of " << name_of(actual.dtype()) << actual.shape() << " is "
           << got[i] << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult has_same_bits(const Array& a, const Array& b) {
  if (a.shape() != b.shape() || a.dtype() != b.dtype()) {
    return testing::AssertionFailure() << "shapes or dtypes differ";
  }
  const int bytes = size_of(a.dtype());
  for (int64_t i = 0, count = a.size(); i < count; ++i) {
    if (std::memcmp(address_of(a, i), address_of(b, i), bytes) != 0) {
      return testing::AssertionFailure() << "element " << i << " of " << a.shape() << " differs";
    }
  }
  return testing::AssertionSuccess();
}

bool is_untouched(const Array& out) {
  return has_same_bits(out, Array(out.dtype(), out.shape()));
}

testing::AssertionResult fails(ErrorKind kind, std::string_view text,
                               const std::function<void()>& run) {
  try {
    run();
  } catch (const Error& error) {
    if (error.kind() == kind && std::string_view(error.what()).find(text) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "got kind " << static_cast<int>(error.kind()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

Array in_layout(const Array& source, Layout layout) {
  Array array = storage_for(source, layout);
  copy_elements(source, array);
  return array;
}

LazyMemory::LazyMemory(int64_t bytes)
    : data_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
      bytes_(bytes) {
  if (data_ == MAP_FAILED) throw std::bad_alloc();
}

LazyMemory::~LazyMemory() {
  munmap(data_, bytes_);
}

}  // namespace halmoe::test
