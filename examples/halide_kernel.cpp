// Calls a generated kernel directly, with halide_buffer_t. docs/kernels.md gives the contracts.

#include <HalideRuntime.h>
#include <halmoe/kernels/halmoe_scatter_f32.h>

#include <array>
#include <cstdint>
#include <iostream>

namespace {

template <class Element, std::size_t size, std::size_t rank>
halide_buffer_t buffer_of(std::array<Element, size>& elements,
                          std::array<halide_dimension_t, rank>& dims) {
  halide_buffer_t buffer{};
  buffer.host = reinterpret_cast<std::uint8_t*>(elements.data());
  buffer.type = halide_type_of<Element>();
  buffer.dimensions = rank;
  buffer.dim = dims.data();
  return buffer;
}

}  // namespace

int main() {
  // Two tokens of width 3, with two experts each. The last assignment was dropped.
  constexpr int kTopK = 2;
  std::array<float, 9> routed{1, 2, 3, 10, 20, 30, 100, 200, 300};
  std::array<std::int32_t, 4> row_of_assignment{2, 0, 1, -1};
  std::array<float, 4> weights{0.5, 1, 2, 4};
  std::array<float, 6> out{};

  // Each is (min, extent, stride), and the innermost comes first.
  std::array<halide_dimension_t, 2> routed_dims{{{0, 3, 1}, {0, 3, 3}}};
  std::array<halide_dimension_t, 1> assignment_dims{{{0, 4, 1}}};
  std::array<halide_dimension_t, 2> out_dims{{{0, 3, 1}, {0, 2, 3}}};

  halide_buffer_t routed_buffer = buffer_of(routed, routed_dims);
  halide_buffer_t map_buffer = buffer_of(row_of_assignment, assignment_dims);
  halide_buffer_t weights_buffer = buffer_of(weights, assignment_dims);
  halide_buffer_t out_buffer = buffer_of(out, out_dims);

  // Halide's default handler aborts. With this one, a bad call returns its error code.
  halide_set_error_handler([](void*, const char* message) { std::cerr << message; });
  if (halmoe_scatter_f32(&routed_buffer, &map_buffer, &weights_buffer, kTopK, &out_buffer) != 0) {
    return 1;
  }
  for (const float value : out) std::cout << value << ' ';
  std::cout << '\n';
  return out == std::array<float, 6>{51, 102, 153, 20, 40, 60} ? 0 : 1;
}
