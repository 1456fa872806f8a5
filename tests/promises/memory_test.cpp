// Any strides, sizes and addresses, with no access outside a tensor.

#include <set>

#include "tests/promises/fuzz.h"
#include "tests/promises/suite.h"

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_OPERATION(Memory, available_isas());

TEST_P(Memory, SmallCallsStayBetweenGuardPages) {
  for (const Edge edge : {Edge::low, Edge::high}) {
    for_each_call(Scale::small, 60, [&](Dice& dice, const Arguments& dense) {
      Context guarded = context_with({.num_threads = 1, .allocator = guarded_allocator(edge)});
      Arguments a = placed_at_random(dice, dense, edge);
      EXPECT_TRUE(gives_the_reference(operation, guarded, a));
      for (const auto& [name, out] : a.outputs) EXPECT_TRUE(has_untouched_gaps(out)) << name << a;
    });
  }
}

TEST_P(Memory, LargeCallsStayBetweenGuardPages) {
  for_each_call(Scale::large, 2, [&](Dice& dice, const Arguments& dense) {
    for (const Edge edge : {Edge::low, Edge::high}) {
      Context guarded = context_with({.num_threads = 3, .allocator = guarded_allocator(edge)});
      Arguments a = placed_at_random(dice, dense, edge);
      if (edge == Edge::high) {
        EXPECT_TRUE(gives_the_reference(operation, guarded, a));
      } else {
        operation.bind(a)(guarded);
      }
      for (const auto& [name, out] : a.outputs) EXPECT_TRUE(has_untouched_gaps(out)) << name << a;
    }
  });
}

TEST_P(Memory, EmptyTensorsNeedNoDataAndEmptySumsAreZero) {
  std::set<std::string> never_empty;
  for_each_call(Scale::small, 1, [&](Dice&, Arguments& a) {
    for (const auto* tensor : a.tensors()) never_empty.insert(tensor->first);
  });
  for_each_call(Scale::small_or_empty, 200, [&](Dice& dice, Arguments& dense) {
    bool has_empty = false;
    for (const auto* tensor : dense.tensors()) {
      if (tensor->second.size() > 0) continue;
      never_empty.erase(tensor->first);
      has_empty = true;
    }
    if (!has_empty) return;
    Context guarded = context_with({.num_threads = 2, .allocator = guarded_allocator(Edge::high)});
    Arguments a = placed_at_random(dice, dense, Edge::high);
    EXPECT_TRUE(gives_the_reference(operation, guarded, a));
  });
  EXPECT_EQ(never_empty, std::set<std::string>());
}

TEST_P(Memory, InputsMayBeBroadcast) {
  for_each_call(Scale::small, 30, [&](Dice& dice, Arguments& a) {
    for (auto& [name, input] : a.inputs) {
      if (input.rank() == 0 || name == "indices" || a.is_blocks(name)) continue;
      // Each entry of an index vector has a range of its own.
      const int axis = static_cast<int>(dice.below(input.rank()));
      if (name == "index" && axis == a.numbers["index_vector_dim"]) continue;
      input =
          placed(input.slice(axis, 0, 1), {}, Edge::high).slice(axis, 0, input.shape()[axis], 0);
    }
    EXPECT_TRUE(gives_the_reference(operation, context, a));
  });
}

/// One axis reaches past 2^32 elements, by a stride that may or may not fit 32 bits.
Array spread_out(Dice& dice, const Array& array, bool is_blocks, bool lies_apart) {
  const int axes = array.rank() - (is_blocks ? 1 : 0);
  if (axes <= 0 || array.size() == 0) return array;
  const int axis = static_cast<int>(dice.below(axes));
  const int64_t size = array.shape()[axis];
  const int64_t steps = dice.one_in(2) && size < 20 ? 2 : std::max<int64_t>(size - 1, 1);
  Dims strides = array.strides();
  strides[axis] = std::max((int64_t{1} << 32) / steps + 3, array.size());
  // Within a matrix of a QuantizedTensor, strides are under 2^31.
  if ((is_blocks || lies_apart) && axis >= array.rank() - 2)
    strides[axis] = std::min<int64_t>(strides[axis], INT32_MAX);
  strides[axis] *= dice.pick({1, 1, -1});
  return size > 100 ? array : placed(array, strides, Edge::high);
}

TEST_P(Memory, OffsetsAndStridesPass32Bits) {
#ifdef HALMOE_TEST_EMULATED
  GTEST_SKIP() << "qemu-user keeps a record of every mapped page, and runs out of memory";
#endif
  for_each_call(Scale::small, 30, [&](Dice& dice, Arguments& a) {
    for (auto* tensor : a.tensors()) {
      auto& [name, array] = *tensor;
      array = spread_out(dice, array, a.is_blocks(name), a.lies_apart(name));
    }
    EXPECT_TRUE(gives_the_reference(operation, context, a));
  });
}

TEST_P(Memory, ArbitraryCallsEndInTheResultOrAnError) {
  constexpr int kCalls = 200;
  int errors = 0;
  for (int seed = 0; seed < kCalls; ++seed) {
    Dice dice(Scale::small_or_empty, seed);
    const Outcome outcome = fuzz(operation, isa, dice);
    ASSERT_TRUE(outcome.is_sound) << "seed " << seed;
    errors += outcome.error ? 1 : 0;
  }
  EXPECT_GT(errors, kCalls / 5);
  EXPECT_LT(errors, kCalls * 4 / 5);
}

}  // namespace
}  // namespace halmoe::test
