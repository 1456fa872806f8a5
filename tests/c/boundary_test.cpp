// What the C interface adds: statuses, option structs, handles and callbacks.

#include <thread>

#include "tests/c/c_call.h"

namespace halmoe::test {
namespace {

testing::AssertionResult is_error(halmoe_status status, halmoe_status expected,
                                  std::string_view text) {
  const std::string_view message = halmoe_last_error();
  if (status == expected && message.find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

/// A `linear` of ones, which is large enough for several threads.
class Boundary : public testing::Test {
 protected:
  halmoe_status multiply(const halmoe_linear_options* options = nullptr) {
    return halmoe_linear(context.get(), &x, w, c.view(out), options);
  }

  CArguments c;
  Array ones = Array::filled(f32, {256, 256}, 1);
  Array out{f32, {256, 256}};
  DLTensor x = *c.view(ones);
  const halmoe_weights* w = c.weights(ones);
  Owned<halmoe_context> context = new_context();
};

TEST_F(Boundary, EachKindOfErrorHasItsStatus) {
  x.dtype.code = kDLInt;
  EXPECT_TRUE(is_error(multiply(), HALMOE_ERROR_TYPE, "linear: x is int32"));
  x.dtype = {kDLFloat, 32, 4};
  EXPECT_TRUE(is_error(multiply(), HALMOE_ERROR_TYPE, "linear: x is an unusable tensor"));
  x.dtype.lanes = 1;
  x.ndim = 1;
  EXPECT_TRUE(is_error(multiply(), HALMOE_ERROR_VALUE, "linear: out has shape"));
  const Array ids = Array::filled(i32, {2}, 5);
  halmoe_plan* plan = nullptr;
  EXPECT_TRUE(is_error(halmoe_plan_create(context.get(), c.view(ids), 5, nullptr, &plan),
                       HALMOE_ERROR_INDEX, "plan: expert_ids[0] is 5"));
  EXPECT_TRUE(is_untouched(out));
}

TEST_F(Boundary, MalformedArgumentsAreNamed) {
  const auto refuses = [](halmoe_status status, std::string_view text) {
    return is_error(status, HALMOE_ERROR_VALUE, text);
  };
  const DLTensor* result = c.view(out);
  EXPECT_TRUE(refuses(halmoe_linear(nullptr, &x, w, result, nullptr), "context is null"));
  EXPECT_TRUE(refuses(halmoe_linear(context.get(), nullptr, w, result, nullptr), "x is null"));
  EXPECT_TRUE(refuses(halmoe_linear(context.get(), &x, nullptr, result, nullptr), "w is null"));
  EXPECT_TRUE(refuses(halmoe_linear_shape(&x, w, nullptr, nullptr), "shape is null"));
  EXPECT_TRUE(refuses(halmoe_context_create(nullptr, nullptr), "new handle is null"));
  const halmoe_routing neither{sizeof neither};
  EXPECT_TRUE(refuses(halmoe_gather(context.get(), &x, &neither, result, nullptr), "either"));
  halmoe_dims shape{HALMOE_MAX_RANK + 1};
  EXPECT_TRUE(refuses(halmoe_quantized_shape(&shape, HALMOE_FORMAT_Q8_0, &shape), "17 entries"));
  // Cut to eight bits, 257 would be a precision.
  for (const halmoe_precision precision : {-1, 4, 257, INT32_MIN}) {
    const halmoe_linear_options options{.struct_size = sizeof options, .precision = precision};
    EXPECT_TRUE(refuses(multiply(&options), "precision is unknown"));
  }
  for (const int rank : {-1, HALMOE_MAX_RANK + 1}) {
    x.ndim = rank;
    EXPECT_TRUE(refuses(multiply(), "x has " + std::to_string(rank) + " axes"));
  }
  x.ndim = 2;
  x.shape = nullptr;
  EXPECT_TRUE(refuses(multiply(), "null shape"));
  EXPECT_TRUE(is_untouched(out));
}

TEST_F(Boundary, ATensorMayHaveAnOffsetAndNoStrides) {
  const Array rows = Array::filled(f32, {257, 256}, 2);
  rows.set(0, kNaN);
  x.data = rows.data();
  x.byte_offset = 256 * sizeof(float);
  x.strides = nullptr;
  check(multiply());
  EXPECT_TRUE(has_same_bits(out, Array::filled(f32, out.shape(), 512)));
}

TEST_F(Boundary, AStructMayBeOlderOrNewer) {
  const Array bias = Array::filled(f32, {256}, 1);
  struct {
    halmoe_linear_options options;
    int64_t later_field;
  } given{{.bias = c.view(bias)}};
  const auto first_sum = [&](std::size_t size) {
    given.options.struct_size = size;
    return multiply(&given.options) == HALMOE_OK ? out[0] : -1;
  };
  EXPECT_EQ(first_sum(offsetof(halmoe_linear_options, bias)), 256);
  EXPECT_EQ(first_sum(sizeof given.options), 257);
  EXPECT_EQ(first_sum(sizeof given), 257);
  given.later_field = 1;
  for (const std::size_t size : {sizeof given, std::size_t{0}, std::size_t{20}, SIZE_MAX - 7}) {
    EXPECT_EQ(first_sum(size), -1) << size;
  }
  given.options.reserved = 1;
  EXPECT_EQ(first_sum(sizeof given.options), -1);
}

TEST_F(Boundary, PackingTakesAndReportsAPlacement) {
  halmoe_pack_options options{.struct_size = sizeof options, .batch_dependent = 1};
  halmoe_weights* packed = nullptr;
  check(halmoe_weights_pack(context.get(), w, &options, &packed));
  DLDevice device{kDLCUDA, 0};
  halmoe_cache_counts counts{1, 1};
  check(halmoe_weights_device(packed, &device));
  check(halmoe_weights_cache_counts(context.get(), packed, &counts));
  EXPECT_EQ(device.device_type, kDLCPU);
  EXPECT_EQ(counts.hits + counts.misses, 0);
  EXPECT_EQ(halmoe_weights_batch_invariant(packed), 0);
  EXPECT_EQ(halmoe_weights_cache_slots(packed), -1);
  halmoe_weights_destroy(packed);
  device.device_type = kDLCUDAHost;
  options.device = &device;
  EXPECT_TRUE(is_error(halmoe_weights_pack(context.get(), w, &options, &packed), HALMOE_ERROR_VALUE,
                       "device is neither"));
}

TEST_F(Boundary, AnExpertsTakesAndReportsAPlacement) {
  const Array stack = Array::filled(f32, {2, 4, 4}, 1);
  const halmoe_weights* both = c.weights(stack);
  halmoe_experts_options options{.struct_size = sizeof options, .gating = HALMOE_GATING_NONE};
  halmoe_experts* experts = nullptr;
  const auto create = [&] {
    return halmoe_experts_create(context.get(), both, both, &options, &experts);
  };
  for (const int32_t is_dependent : {0, 1}) {
    options.batch_dependent = is_dependent;
    check(create());
    DLDevice device{kDLCUDA, 0};
    halmoe_cache_counts counts{1, 1};
    check(halmoe_experts_device(experts, &device));
    check(halmoe_experts_cache_counts(context.get(), experts, &counts));
    EXPECT_EQ(device.device_type, kDLCPU);
    EXPECT_EQ(counts.hits + counts.misses, 0);
    EXPECT_EQ(halmoe_experts_batch_invariant(experts), 1 - is_dependent);
    EXPECT_EQ(halmoe_experts_cache_slots(experts), -1);
    halmoe_experts_destroy(experts);
  }
  const int64_t slots = 0;
  options.cache_slots = &slots;
  EXPECT_TRUE(is_error(create(), HALMOE_ERROR_VALUE, "cache_slots needs a CUDA device"));
  options.int8_activations = 1;
  EXPECT_TRUE(is_error(create(), HALMOE_ERROR_VALUE, "set precision to HALMOE_PRECISION_INT8"));
}

TEST_F(Boundary, EachThreadHasItsOwnMessage) {
  EXPECT_EQ(halmoe_weights_shape(nullptr, nullptr), HALMOE_ERROR_VALUE);
  const std::string own = halmoe_last_error();
  std::thread([] {
    EXPECT_STREQ(halmoe_last_error(), "");
    EXPECT_EQ(halmoe_context_release_workspace(nullptr), HALMOE_ERROR_VALUE);
  }).join();
  check(multiply());
  EXPECT_EQ(halmoe_last_error(), own);
}

TEST_F(Boundary, TasksRunOnTheHostsThreads) {
  int32_t most_tasks = 0;
  const halmoe_parallel_for on_new_threads = [](void* user, int32_t count,
                                                void (*task)(void*, int32_t), void* closure) {
    *static_cast<int32_t*>(user) = std::max(*static_cast<int32_t*>(user), count);
    std::vector<std::jthread> threads(count);
    for (int32_t index = 0; index < count; ++index)
      threads[index] = std::jthread(task, closure, index);
  };
  const halmoe_context_options options{sizeof options, 3, on_new_threads, &most_tasks};
  context = new_context(&options);
  check(multiply());
  EXPECT_EQ(most_tasks, 3);
  EXPECT_EQ(halmoe_context_num_threads(context.get()), 3);
  EXPECT_TRUE(has_same_bits(out, Array::filled(f32, out.shape(), 256)));
}

TEST_F(Boundary, ACallbacksExceptionBecomesAStatus) {
  const halmoe_context_options options{
      sizeof options, 2, [](void*, int32_t, void (*)(void*, int32_t), void*) { throw 1; }};
  context = new_context(&options);
  EXPECT_TRUE(is_error(multiply(), HALMOE_ERROR_INTERNAL, "linear: a callback threw"));
}

TEST_F(Boundary, MemoryComesFromTheHostAndOutlivesTheContext) {
  struct Ledger {
    std::size_t held = 0;
    bool is_full = true;
  } ledger;
  const halmoe_allocator allocator{
      [](void* user, std::size_t bytes, std::size_t alignment) -> void* {
        Ledger& books = *static_cast<Ledger*>(user);
        if (books.is_full) return nullptr;
        books.held += bytes;
        return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
      },
      [](void* user, void* memory, std::size_t bytes) {
        static_cast<Ledger*>(user)->held -= bytes;
        std::free(memory);
      },
      &ledger};
  const halmoe_context_options options{.struct_size = sizeof options, .allocator = allocator};
  context = new_context(&options);
  auto* packed = const_cast<halmoe_weights*>(w);
  EXPECT_EQ(halmoe_weights_pack(context.get(), w, nullptr, &packed), HALMOE_ERROR_MEMORY);
  EXPECT_EQ(packed, nullptr);
  EXPECT_EQ(multiply(), HALMOE_ERROR_MEMORY);
  EXPECT_TRUE(is_untouched(out));

  ledger.is_full = false;
  check(multiply());
  EXPECT_EQ(ledger.held, halmoe_context_workspace_bytes(context.get()));
  check(halmoe_context_release_workspace(context.get()));
  EXPECT_EQ(ledger.held, 0);
  check(halmoe_weights_pack(context.get(), w, nullptr, &packed));
  context.reset();
  EXPECT_EQ(ledger.held, halmoe_weights_packed_bytes(packed));
  halmoe_weights_destroy(packed);
  EXPECT_EQ(ledger.held, 0);
}

TEST_F(Boundary, HandlesDescribeThemselves) {
  const halmoe_weights* stack = c.packed(context.get(), c.list({w, w, w}), HALMOE_PRECISION_INT8);
  halmoe_dims shape;
  check(halmoe_weights_shape(stack, &shape));
  EXPECT_EQ(dims_of(shape), (Dims{3, 256, 256}));
  EXPECT_EQ(halmoe_weights_precision(stack), HALMOE_PRECISION_INT8);
  const halmoe_experts_options options{.struct_size = sizeof options, .up = stack};
  const halmoe_experts* experts = c.own(halmoe_experts_destroy, [&](auto made) {
    return halmoe_experts_create(context.get(), stack, stack, &options, made);
  });
  EXPECT_EQ((Dims{halmoe_experts_num_experts(experts), halmoe_experts_model_width(experts),
                  halmoe_experts_expert_width(experts)}),
            dims_of(shape));
  EXPECT_EQ(halmoe_experts_nbytes(experts), halmoe_weights_packed_bytes(stack));
  halmoe_weights* list = nullptr;
  const std::array mixed{w, stack};
  EXPECT_TRUE(is_error(halmoe_weights_from_list(mixed.data(), 2, &list), HALMOE_ERROR_TYPE, "all"));
  EXPECT_TRUE(is_error(halmoe_dequantize(context.get(), w, c.view(out)), HALMOE_ERROR_TYPE, "w"));
}

TEST_F(Boundary, APlanRoutesRows) {
  const Array ids(i32, {3, 2}, {1, 0, 1, -1, 0, 3});
  const halmoe_plan* plan = c.own(halmoe_plan_destroy, [&](auto made) {
    return halmoe_plan_create(context.get(), c.view(ids), 4, nullptr, made);
  });
  EXPECT_EQ((Dims{halmoe_plan_num_tokens(plan), halmoe_plan_top_k(plan),
                  halmoe_plan_num_experts(plan), halmoe_plan_num_rows(plan)}),
            (Dims{3, 2, 4, 6}));
  const Array tokens(f32, {3, 1}, {10, 20, 30});
  const Array rows(f32, {6, 1});
  const halmoe_routing routing{sizeof routing, plan};
  check(halmoe_gather(context.get(), c.view(tokens), &routing, c.view(rows), nullptr));
  EXPECT_EQ(rows.values(), (Values{10, 30, 10, 20, 30, 0}));
}

TEST_F(Boundary, EightBitFloatsMayHaveTheirOwnType) {
  const Array one_and_a_half = Array::filled(u8, {1, 1}, 0x3c);
  const Array two = Array::filled(u8, {1, 1}, 128);
  DLTensor values = *c.view(one_and_a_half);
  DLTensor scales = *c.view(two);
  values.dtype.code = 10;  // kDLFloat8_e4m3fn
  scales.dtype.code = 14;  // kDLFloat8_e8m0fnu
  const halmoe_weights* fp8 = c.own(halmoe_weights_destroy, [&](auto made) {
    return halmoe_weights_from_fp8(&values, &scales, 0, 0, made);
  });
  const Array value(f32, {1, 1});
  check(halmoe_dequantize(context.get(), fp8, c.view(value)));
  EXPECT_EQ(value[0], 3);
}

TEST_F(Boundary, PackedWeightsUnpack) {
  halmoe_unpacked_layout layout{.group_size = 1};
  EXPECT_TRUE(
      is_error(halmoe_weights_unpacked_layout(w, &layout), HALMOE_ERROR_TYPE, "not packed"));
  const halmoe_weights* floats = c.packed(context.get(), w);
  check(halmoe_weights_unpacked_layout(floats, &layout));
  EXPECT_EQ(layout.group_size, 0);
  check(halmoe_weights_unpack(context.get(), floats, c.view(out)));
  EXPECT_EQ(out.values(), ones.values());

  const Array codes = Array::filled(u8, {1, 32}, 0x3c);
  const Array scales = Array::filled(bf16, {1, 2}, 0.5);
  const halmoe_weights* int4 =
      c.packed(context.get(), c.own(halmoe_weights_destroy, [&](auto made) {
        return halmoe_weights_from_int4(c.view(codes), c.view(scales), nullptr, made);
      }));
  check(halmoe_weights_unpacked_layout(int4, &layout));
  EXPECT_EQ(layout.format, HALMOE_FORMAT_INT4);
  EXPECT_EQ(layout.scale_type.code, kDLBfloat);
  EXPECT_EQ(layout.has_zeros, 1);
  const Array codes_back(u8, {1, 32});
  const Array scales_back(bf16, {1, 2});
  const Array zeros(u8, {1, 2});
  check(halmoe_weights_unpack_planes(context.get(), int4, c.view(codes_back), c.view(scales_back),
                                     c.view(zeros), nullptr));
  EXPECT_EQ(codes_back.values(), codes.values());
  EXPECT_EQ(scales_back[0], 0.5);
  EXPECT_EQ(zeros[0], 8);
}

TEST(Names, AreThoseOfTheLibrary) {
  EXPECT_EQ(halmoe_version(), version());
  const auto joined = [](const auto& name_of, std::initializer_list<int32_t> values) {
    std::string names;
    for (const int32_t value : values) names += name_of(value) + std::string(" ");
    return names;
  };
#define HALMOE_TARGET(name, c_name, ...) EXPECT_STREQ(halmoe_isa_name(HALMOE_ISA_##c_name), #name);
#include "layouts/targets.def"
#undef HALMOE_TARGET
  EXPECT_EQ(joined(halmoe_format_name, {HALMOE_FORMAT_Q8_0,      HALMOE_FORMAT_Q4_0,
                                        HALMOE_FORMAT_MXFP4,     HALMOE_FORMAT_Q4_K,
                                        HALMOE_FORMAT_Q5_K,      HALMOE_FORMAT_Q6_K,
                                        HALMOE_FORMAT_Q4_1,      HALMOE_FORMAT_Q5_0,
                                        HALMOE_FORMAT_Q5_1,      HALMOE_FORMAT_Q2_K,
                                        HALMOE_FORMAT_Q3_K,      HALMOE_FORMAT_IQ4_NL,
                                        HALMOE_FORMAT_IQ4_XS,    HALMOE_FORMAT_FP8,
                                        HALMOE_FORMAT_NVFP4,     HALMOE_FORMAT_INT4,
                                        HALMOE_FORMAT_INT8,      HALMOE_FORMAT_IQ3_S,
                                        HALMOE_FORMAT_IQ3_XXS,   HALMOE_FORMAT_IQ2_S,
                                        HALMOE_FORMAT_IQ2_XS,    HALMOE_FORMAT_IQ2_XXS,
                                        HALMOE_FORMAT_IQ1_M,     HALMOE_FORMAT_IQ1_S,
                                        HALMOE_FORMAT_IQ1_S + 1, -1}),
            "q8_0 q4_0 mxfp4 q4_k q5_k q6_k q4_1 q5_0 q5_1 q2_k q3_k iq4_nl iq4_xs fp8 nvfp4 int4 "
            "int8 iq3_s iq3_xxs iq2_s iq2_xs iq2_xxs iq1_m iq1_s unknown unknown ");
  EXPECT_EQ(halmoe_isa_is_available(HALMOE_ISA_DEFAULT), 0);
  for (const Isa isa : available_isas()) {
    const halmoe_context_options options{.struct_size = sizeof options,
                                         .max_isa = static_cast<halmoe_isa>(isa) + 1};
    EXPECT_EQ(halmoe_isa_is_available(options.max_isa), 1);
    EXPECT_EQ(halmoe_isa_name(halmoe_context_isa(new_context(&options).get())), name_of(isa));
  }
}

}  // namespace
}  // namespace halmoe::test
