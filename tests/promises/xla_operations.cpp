#include "tests/promises/operation.h"
#include "tests/reference/xla.h"

namespace halmoe::test {
namespace {

using Axes = std::vector<int64_t>;

/// Valid dimension numbers, in gather's terms.
struct Geometry {
  Axes operand, sizes;
  Axes collapsed, operand_batching, start_map;
  /// The sizes of the window's axes that the sequence keeps, and of the batch axes.
  Axes window, batch;
  /// By batching pair.
  Axes batch_axes;

  explicit Geometry(Dice& dice) {
    const int64_t rank = dice.pick({1, 2, 2, 3, 4, 0});
    const int64_t wide_axis = dice.below(rank + 1);
    for (int64_t axis = 0; axis < rank; ++axis) {
      const bool is_wide = axis == wide_axis || axis == rank - 1;
      add_axis(dice, is_wide ? dice.width() : dice.few(4), !is_wide && dice.one_in(3));
    }
    dice.shuffle(start_map);
    const int64_t per_vector = reference::count_of(sizes) * reference::count_of(batch) + 1;
    for (const int64_t size : {dice.one_in(2) ? dice.rows() : dice.width(), dice.few(2)}) {
      if (dice.one_in(4)) continue;
      const int64_t place = dice.below(std::ssize(batch) + 1);
      batch.insert(batch.begin() + place, std::min(size, kMostMoved / per_vector + 1));
      for (int64_t& axis : batch_axes) axis += axis >= place ? 1 : 0;
    }
  }

 private:
  static constexpr int64_t kMostMoved = 200'000;

  void add_axis(Dice& dice, int64_t size, bool is_batching) {
    const int64_t axis = std::ssize(operand);
    operand.push_back(size);
    const bool is_collapsed = !is_batching && dice.one_in(3);
    const int64_t longest = dice.one_in(2) ? size : dice.few(std::max<int64_t>(size, 1));
    sizes.push_back(std::min(size, is_batching || is_collapsed ? 1 : longest));
    if (is_batching) {
      operand_batching.push_back(axis);
      batch_axes.push_back(std::ssize(batch));
      return batch.push_back(size);
    }
    (is_collapsed ? collapsed : window).push_back(is_collapsed ? axis : sizes.back());
    if (!dice.one_in(3)) start_map.push_back(axis);
  }
};

/// Starts that fit, and if they may `stray`, some that do not.
void add_index(Dice& dice, Arguments& a, const Geometry& g, bool stray) {
  const bool is_implicit = g.start_map.size() == 1 && dice.one_in(2);
  const int64_t vector_axis =
      is_implicit ? std::ssize(g.batch) : dice.below(std::ssize(g.batch) + 1);
  Axes shape = g.batch;
  shape.insert(shape.begin() + vector_axis, std::ssize(g.start_map));
  const Array starts(i32, shape);
  for (int64_t entry = 0; entry < std::ssize(g.start_map); ++entry) {
    const int64_t axis = g.start_map[entry];
    const int64_t end = g.operand[axis] - g.sizes[axis] + 1;
    const Array part = starts.slice(vector_axis, entry, 1);
    const Values values = dice.numbers(part.size(), stray ? -2 : 0, end + (stray ? 2 : 0));
    copy_elements(Array(i32, part.shape(), values), part);
  }
  a.inputs.emplace("index", dice.indices(is_implicit ? g.batch : shape, starts.values()));
  a.numbers["index_vector_dim"] = vector_axis;
  Dims& partners = a.lists["index_batching"];
  for (const int64_t axis : g.batch_axes) partners.push_back(axis + (axis >= vector_axis ? 1 : 0));
}

/// Returns the shape of the tensor that holds the windows.
Axes add_numbers(Dice& dice, Arguments& a, const Geometry& g, OutOfBounds policy) {
  add_index(dice, a, g, policy != OutOfBounds::error && dice.one_in(2));
  a.numbers["out_of_bounds"] = static_cast<int64_t>(policy);
  a.numbers["hints"] = dice.below(2);
  a.lists.insert({{"collapsed", g.collapsed},
                  {"operand_batching", g.operand_batching},
                  {"start_map", g.start_map}});
  Dims& window_axes = a.lists["window"];
  Axes shape;
  auto window = g.window.begin();
  for (auto batch = g.batch.begin(); batch != g.batch.end() || window != g.window.end();) {
    const bool is_window = window != g.window.end() && (batch == g.batch.end() || dice.one_in(4));
    if (is_window) window_axes.push_back(std::ssize(shape));
    shape.push_back(is_window ? *window++ : *batch++);
  }
  return shape;
}

DType draw_dtype(Dice& dice) {
  return dice.one_in(2) ? dice.pick(kFloats) : static_cast<DType>(dice.below(15));
}

Arguments draw_scatter(Dice& dice) {
  const Geometry g(dice);
  const DType dtype = draw_dtype(dice);
  Arguments a{.numbers = {{"reduce_mode", dice.one_in(3) ? 1 : dice.below(dtype >= c64 ? 3 : 5)}}};
  // No window fits an empty operand.
  const auto policy =
      static_cast<OutOfBounds>(dice.below(reference::count_of(g.operand) > 0 ? 4 : 3));
  a.inputs.emplace("src", dice.array(dtype, add_numbers(dice, a, g, policy), 2));
  a.inputs.emplace("dst", dice.array(dtype, g.operand));
  a.outputs = {{"out", {dtype, g.operand}}};
  return a;
}

XlaScatterOptions scatter_options(const Arguments& a) {
  return {a.lists.at("window"),
          a.lists.at("collapsed"),
          a.lists.at("start_map"),
          a.number<bool>("hints"),
          a.number<bool>("hints"),
          a.number<ReduceMode>("reduce_mode"),
          a.numbers.at("index_vector_dim"),
          a.lists.at("operand_batching"),
          a.lists.at("index_batching"),
          a.number<OutOfBounds>("out_of_bounds")};
}

BoundCall bind_scatter(Arguments& a) {
  return [dst = a["dst"], index = a["index"], src = a["src"], out = a.out(),
          options = scatter_options(a)](Context& context) {
    xla_scatter(context, dst, index, src, out, options);
  };
}

Tensors expected_scatter(const Arguments& a) {
  return {{"out", reference::xla_scatter(a["dst"], a["index"], a["src"], scatter_options(a))}};
}

Arguments draw_gather(Dice& dice) {
  const Geometry g(dice);
  const bool is_empty = reference::count_of(g.operand) == 0;
  Arguments a{.inputs = {{"src", dice.array(draw_dtype(dice), g.operand)}},
              .lists = {{"slice_sizes", g.sizes}}};
  const bool clips = is_empty || dice.one_in(2);
  const Axes shape = add_numbers(dice, a, g, clips ? OutOfBounds::clip : OutOfBounds::error);
  // An empty operand has no element for a result that has some.
  if (is_empty && reference::count_of(shape) > 0) return draw_gather(dice);
  a.outputs = {{"out", {a["src"].dtype(), shape}}};
  return a;
}

XlaGatherOptions gather_options(const Arguments& a) {
  return {a.lists.at("slice_sizes"),
          a.lists.at("window"),
          a.lists.at("collapsed"),
          a.lists.at("start_map"),
          a.number<bool>("hints"),
          a.numbers.at("index_vector_dim"),
          a.lists.at("operand_batching"),
          a.lists.at("index_batching"),
          a.number<OutOfBounds>("out_of_bounds")};
}

BoundCall bind_gather(Arguments& a) {
  return [src = a["src"], index = a["index"], out = a.out(), options = gather_options(a)](
             Context& context) { xla_gather(context, src, index, out, options); };
}

Tensors expected_gather(const Arguments& a) {
  return {{"out", reference::xla_gather(a["src"], a["index"], gather_options(a))}};
}

}  // namespace

std::vector<Operation> xla_operations() {
  return {{"xla_scatter", draw_scatter, bind_scatter, expected_scatter, false, {"dst"}},
          {"xla_gather", draw_gather, bind_gather, expected_gather}};
}

}  // namespace halmoe::test
