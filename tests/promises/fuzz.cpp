#include "tests/promises/fuzz.h"

#include <iostream>

#include "tests/promises/placement.h"

namespace halmoe::test {
namespace {

constexpr int64_t kTwoTo31 = int64_t{1} << 31;

/// Near `value`, small, or at the edge of some integer type.
int64_t wild(Dice& dice, int64_t value) {
  if (dice.one_in(2)) return dice.below(20) - 2;
  const auto plus = [&](int64_t step) {
    return static_cast<int64_t>(value + static_cast<uint64_t>(step));
  };
  return dice.pick({plus(1), plus(-1), plus(256), plus(2 * kTwoTo31), 127, 255, 65535, kTwoTo31 - 1,
                    kTwoTo31, -kTwoTo31, INT64_MAX, INT64_MIN});
}

/// Changes, adds or removes an entry.
Dims spoiled(Dice& dice, const Dims& dims, const auto& new_value) {
  std::vector<int64_t> values(dims.begin(), dims.end());
  const auto place = values.begin() + dice.below(dims.size() + 1);
  if (place != values.end() && !dice.one_in(3)) {
    *place = new_value(*place);
  } else if (place != values.end() && dice.one_in(2)) {
    values.erase(place);
  } else {
    values.insert(place, new_value(1));
  }
  return values;
}

void spoil_option(Dice& dice, Arguments& a) {
  const auto pick_from = [&](auto& options) -> auto& {
    return std::next(options.begin(), dice.below(std::ssize(options)))->second;
  };
  if (!a.lists.empty() && !dice.one_in(3)) {
    Dims& list = pick_from(a.lists);
    list = spoiled(dice, list, [&](int64_t value) { return wild(dice, value); });
  } else if (!a.numbers.empty()) {
    int64_t& number = pick_from(a.numbers);
    number = wild(dice, number);
  }
}

/// The old elements repeat, so that indices stay plausible.
void spoil_shape(Dice& dice, Array& array) {
  const Dims shape = spoiled(dice, array.shape(), [&](int64_t size) {
    return dice.pick({0, 1, 2, size + 1, size / 2, std::max<int64_t>(size - 1, 0)});
  });
  const Array resized = dice.array(array.dtype(), shape);
  for (int64_t i = 0, count = resized.size(), old = array.size(); i < count && old > 0; ++i) {
    std::memcpy(reference::address_of(resized, i), reference::address_of(array, i % old),
                size_of(array.dtype()));
  }
  array = placed(resized, {}, Edge::high);
}

/// Elements may meet, and an axis that is never stepped along may have any stride at all.
void spoil_strides(Dice& dice, Array& array, Edge edge) {
  Dims strides = array.strides();
  for (int axis = 0; axis < array.rank(); ++axis) {
    const int64_t size = array.shape()[axis];
    if (size == 1 || array.size() == 0) {
      strides[axis] = wild(dice, strides[axis]);
    } else if (dice.one_in(2)) {
      const int64_t far = array.size() < 100 ? kTwoTo31 + dice.below(3) - 1 : 5;
      strides[axis] = dice.pick({0, 1, 2, 3, size, far}) * dice.pick({1, 1, -1});
    }
  }
  array = placed(array, strides, edge);
}

void spoil_index(Dice& dice, const Array& array) {
  if (array.size() == 0) return;
  const int64_t position = dice.below(array.size());
  const auto old = static_cast<int64_t>(std::clamp(array[position], -1e9, 1e9));
  set_integer(array, position, wild(dice, old));
}

/// Moves an input and an output into one block, where they may overlap.
void share_memory(Dice& dice, Array& input, Array& out) {
  if (input.size() == 0 || out.size() == 0) return;
  const auto units = [](const Array& array) {
    return array.size() * size_of(array.dtype()) / 16 + 1;
  };
  const int64_t offset = dice.pick({0, units(input) - 1, units(input)});
  const auto block = std::make_shared<Array>(lazy_zeros(c128, {units(input) + units(out)}));
  const auto moved = [&](const Array& array, int64_t first) {
    Array view({block, nullptr},
               Tensor(reference::address_of(*block, first), array.dtype(), array.shape()));
    copy_elements(array, view);
    return view;
  };
  out = moved(out, offset);
  input = moved(input, 0);
}

void spoil(Dice& dice, const Operation& operation, Arguments& a, Edge edge) {
  auto& [name, array] = *dice.pick(a.tensors());
  switch (dice.below(6)) {
    case 0:
      return spoil_option(dice, a);
    case 1:
      return spoil_shape(dice, array);
    case 2:
      return spoil_strides(dice, array, edge);
    case 3:
      array = placed(dice.array(static_cast<DType>(dice.below(15)), array.shape()), {}, edge);
      return;
    case 4:
      for (const auto& [input, values] : a.inputs) {
        if (is_index(input) && values.dtype() >= i8 && values.dtype() <= u64)
          spoil_index(dice, values);
      }
      return;
    default:
      if (a.outputs.empty() || operation.may_replace(name)) {
        return;
      }
      a.numbers.erase("packs");  // A packed copy would overlap nothing.
      Array& out = std::next(a.outputs.begin(), dice.below(std::ssize(a.outputs)))->second;
      if (&out != &array) share_memory(dice, array, out);
  }
}

Outcome judged(const Operation& operation, Context& context, Dice& dice, Arguments& a, Edge edge) {
  const int64_t faults = dice.below(4);
  if (faults == 0) return {std::nullopt, gives_the_reference(operation, context, a)};
  for (int64_t fault = 0; fault < faults; ++fault) spoil(dice, operation, a, edge);
  if (!dice.one_in(8)) return attempt(operation, context, a);
  auto& [name, tensor] = *dice.pick(a.tensors());
  return attempt_with(operation, context, a, tensor,
                      dice.pick(unsound_views(operation, name, tensor)));
}

}  // namespace

Outcome fuzz(const Operation& operation, Isa isa, Dice& dice) {
  const Edge edge = dice.one_in(2) ? Edge::low : Edge::high;
  // Tasks are cut as for several threads, but run here: a fuzzer needs each input to repeat.
  const auto backwards = [](int count, const auto& task) {
    while (count-- > 0) task(count);
  };
  Context context({.num_threads = static_cast<int>(dice.pick({1, 1, 2, 3})),
                   .parallel_for = backwards,
                   .allocator = guarded_allocator(edge),
                   .max_isa = isa});
  Arguments a = placed_at_random(dice, operation.draw(dice), edge);
  Outcome outcome = judged(operation, context, dice, a, edge);
  if (!outcome.is_sound) outcome.is_sound << "\nin " << operation.name << " of" << a;
  return outcome;
}

}  // namespace halmoe::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace halmoe::test;
  if (size == 0) return 0;
  Dice dice(Scale::small_or_empty, data[0], {data + 1, size - 1});
  const Operation& operation = all_operations()[dice.below(std::ssize(all_operations()))];
  const halmoe::Isa isa = dice.pick(halmoe::available_isas());
  const Outcome outcome = fuzz(operation, isa, dice);
  if (outcome.is_sound) return 0;
  std::cerr << outcome.is_sound.message() << '\n';
  std::abort();
}
