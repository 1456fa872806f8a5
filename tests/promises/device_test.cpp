// The promises on a CUDA device, for each operation that is offered there.

#include <set>

#include "tests/cpp/card.h"
#include "tests/promises/placement.h"
#include "tests/reference/layer.h"
#include "tests/reference/matmul.h"

namespace halmoe::test {
namespace {

std::vector<std::string> offered() {
  return {"route",     "route_backward",  "plan",        "gather",           "scatter",
          "gather_mm", "scatter_wgrad",   "grouped_mm",  "grouped_mm_wgrad", "linear",
          "moe",       "linear_backward", "moe_backward"};
}

/// After an operation's name, it stands for the calls whose weights are quantised or packed.
constexpr std::string_view kFrozen = "_frozen";

std::vector<std::string> offered_on_frozen_weights() {
  return {"Experts_frozen", "linear_frozen", "linear_backward_frozen", "moe_frozen",
          "moe_backward_frozen"};
}

/// Draws the options of packing that only a device has, or that matter most there.
void draw_placement(Dice& dice, Arguments& a) {
  a.numbers["batch_dependent"] = dice.below(2);
  if (a.inputs.contains("expert_ids") && dice.one_in(3)) a.numbers["cache_slots"] = dice.below(4);
}

/// Gives the operands of every product one dtype, as tensor cores need.
void unify_operands(Arguments& a, DType dtype) {
  const std::set<std::string> operands{"x",  "w",    "lhs",  "rhs", "gate_up",
                                       "up", "down", "grad", "out"};
  if (a.inputs.contains("routed") || a.inputs.contains("logits")) return;
  for (auto* tensor : a.tensors()) {
    auto& [name, array] = *tensor;
    if (operands.contains(name) && !a.is_blocks(name))
      array = Array(dtype, array.shape(), array.values());
  }
}

bool is_for_devices(Arguments& a) {
  return std::ranges::none_of(a.tensors(),
                              [](const auto* tensor) { return tensor->second.dtype() >= f64; });
}

double slack_for(const Arguments& a) {
  const bool has_precision = a.inputs.contains("gate_up") || a.numbers.contains("packs");
  const std::optional<Precision> precision = precision_of(a);
  const bool may_round =
      has_precision && (precision ? precision != Precision::float32 : a["x"].dtype() != f32);
  return may_round ? 2 * kRoundingSlack : 1e-4;
}

// On Hopper each layout has a kernel of its own, whose boxes end past every side of these tensors.
TEST_F(Cuda, LongGroupsGiveTheReferenceInEitherLayout) {
  const Array x = Array::random(random, bf16, {700, 136});
  const Array grad = Array::random(random, bf16, {700, 288});
  const Array ends(i32, {3}, {131, 131, 700});
  const Array by_depth = Array::random(random, bf16, {3, 136, 288});
  const Array by_column = Array::random(random, bf16, {3, 288, 136});
  const auto expect = [&](const Tensor& out, const Array& expected) {
    EXPECT_TRUE(call_driver("cuStreamSynchronize", stream));
    EXPECT_TRUE(agree({{"out", download(out)}}, {{"out", expected}}, 1e-4));
  };

  const Tensor out = upload(Array(bf16, grad.shape()));
  grouped_mm(context, upload(x), upload(by_depth), upload(ends), out);
  expect(out, reference::grouped_mm(x, by_depth, ends));
  const Array turned = by_column.transposed();
  const Tensor w(upload(by_column).data(), bf16, turned.shape(), turned.strides(), kDevice);
  grouped_mm(context, upload(x), w, upload(ends), out);
  expect(out, reference::grouped_mm(x, turned, ends));
  const Tensor of_w = upload(Array(bf16, by_depth.shape()));
  grouped_mm_wgrad(context, upload(x), upload(grad), upload(ends), of_w);
  expect(of_w, reference::grouped_mm_wgrad(x, grad, ends));
}

// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest's way to give a fixture a parameter.
class OnDevice : public Cuda, public testing::WithParamInterface<std::string> {
 protected:
  /// Calls `test(arguments)` for each of `count` seeds whose call a device takes.
  void for_each_call(Scale scale, int count, const std::function<void(Arguments&)>& test) const {
    int tested = 0;
    for (int seed = 0; tested < count && !HasFailure(); ++seed) {
      Dice dice(scale, seed);
      Arguments a = operation.draw(dice);
      const bool is_quantized = !a.lists.empty();
      if (!is_for_devices(a) || (is_quantized && !is_frozen)) continue;
      if (is_frozen && !is_quantized && a.numbers["packs"] == 0) continue;
      ++tested;
      if (a.numbers.contains("lists")) a.numbers["lists"] = 0;
      if (a.numbers.contains("packs") && !is_frozen) a.numbers["packs"] = 0;
      if (is_frozen) draw_placement(dice, a);
      if (!dice.one_in(3)) unify_operands(a, dice.one_in(2) ? f16 : bf16);
      if (dice.one_in(2)) a = placed_at_random(dice, a, Edge::low);
      SCOPED_TRACE(testing::Message() << "seed " << seed << a);
      test(a);
    }
  }

  /// Its workspace is poisoned, and it refuses the request that follows `granted` others.
  [[nodiscard]] Context poisoning_context(int granted = INT32_MAX) {
    const auto lend = [this, granted](std::size_t bytes, std::size_t) mutable -> void* {
      if (granted-- == 0) return nullptr;
      void* block = allocate(bytes);
      EXPECT_TRUE(call_driver("cuMemsetD8Async", block, uint8_t{0xff}, bytes, stream));
      return block;
    };
    return Context({.cuda_stream = stream,
                    .cuda_allocator = {.allocate = lend, .deallocate = [](void*, std::size_t) {}},
                    .check = false});
  }

  /// Runs the call on copies of its tensors, gaps included, and then copies them all back.
  std::optional<Error> run(Context context, Arguments& a) {
    Arguments moved = a;
    std::vector<std::pair<std::span<std::byte>, void*>> copies;
    for (auto* tensor : moved.tensors()) {
      Array& array = tensor->second;
      const std::span<std::byte> memory = memory_under(array);
      std::byte* origin = nullptr;
      if (!memory.empty()) {
        void* block = copies.emplace_back(memory, allocate(memory.size())).second;
        EXPECT_TRUE(call_driver("cuMemcpyHtoD_v2", block, memory.data(), memory.size()));
        origin = static_cast<std::byte*>(block) +
                 (static_cast<std::byte*>(array.data()) - memory.data());
      }
      array =
          Array(nullptr, Tensor(origin, array.dtype(), array.shape(), array.strides(), kDevice));
    }
    std::optional<Error> error;
    try {
      operation.bind(moved)(context);
    } catch (const Error& thrown) {
      error = thrown;
    }
    EXPECT_TRUE(call_driver("cuStreamSynchronize", stream));
    for (const auto& [memory, block] : copies) {
      EXPECT_TRUE(call_driver("cuMemcpyDtoH_v2", memory.data(), block, memory.size()));
    }
    if (moved.plan) {
      a.outputs = {{"indices", download(moved.plan->indices())},
                   {"counts", download(moved.plan->counts())},
                   {"offsets", download(moved.plan->offsets())}};
    }
    return error;
  }

  void expect_the_reference(Arguments& a) {
    Arguments before = a.copy();
    if (const auto error = run(poisoning_context(), a)) FAIL() << error->what();
    EXPECT_TRUE(have_same_bits(a.inputs, before.inputs));
    before.outputs = a.outputs;
    EXPECT_TRUE(agree(a.outputs, operation.expected(before), slack_for(a)));
    for (const auto& [name, out] : a.outputs) EXPECT_TRUE(has_untouched_gaps(out)) << name;
  }

  const bool is_frozen = GetParam().ends_with(kFrozen);
  const Operation& operation = *std::ranges::find(
      all_operations(), GetParam().substr(0, GetParam().find(kFrozen)), &Operation::name);
};

INSTANTIATE_TEST_SUITE_P(, OnDevice, testing::ValuesIn(offered()),
                         [](const auto& info) { return info.param; });
INSTANTIATE_TEST_SUITE_P(Packed, OnDevice, testing::ValuesIn(offered_on_frozen_weights()),
                         [](const auto& info) { return info.param; });

TEST_P(OnDevice, AnySizesAndStridesGiveTheReference) {
  for_each_call(Scale::small, 150, [&](Arguments& a) { expect_the_reference(a); });
  for_each_call(Scale::large, 4, [&](Arguments& a) { expect_the_reference(a); });
}

TEST_P(OnDevice, EmptyTensorsNeedNoDataAndEmptySumsAreZero) {
  for_each_call(Scale::small_or_empty, 150, [&](Arguments& a) { expect_the_reference(a); });
}

TEST_P(OnDevice, BitsAreTheSameOnEveryRun) {
  for_each_call(Scale::large, 4, [&](const Arguments& a) {
    Arguments first = a.copy();
    Arguments second = a.copy();
    EXPECT_FALSE(run(poisoning_context(), first));
    EXPECT_FALSE(run(Context({.cuda_stream = stream, .check = false}), second));
    EXPECT_TRUE(have_same_bits(first.outputs, second.outputs));
  });
}

TEST_P(OnDevice, RunningOutOfMemoryLeavesTheOutputsUntouched) {
  for_each_call(Scale::small, 12, [&](Arguments& a) {
    const Arguments before = a.copy();
    for (int granted = 0; const auto error = run(poisoning_context(granted), a); ++granted) {
      ASSERT_EQ(error->kind(), ErrorKind::memory) << error->what();
      ASSERT_TRUE(a.outputs.empty() || have_same_bits(a.outputs, before.outputs)) << granted;
    }
  });
}

}  // namespace
}  // namespace halmoe::test
