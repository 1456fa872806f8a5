// The options that say where packed weights are kept. None of this needs a device.

#include "tests/cpp/card.h"

namespace halmoe::test {
namespace {

class Placing : public testing::Test {
 protected:
  [[nodiscard]] static Tensor on_card(const Array& array) {
    return {array.data(), array.dtype(), array.shape(), {}, kDevice};
  }

  testing::AssertionResult refuses(const char* message, const Weights& w,
                                   const PackedWeightsOptions& options) {
    const ExpertsOptions of_layer{
        .gating = Gating::none, .device = options.device, .cache_slots = options.cache_slots};
    const auto first =
        fails(ErrorKind::value, message, [&] { PackedWeights(context, w, options); });
    return first ? fails(ErrorKind::value, message, [&] { Experts(context, w, w, of_layer); })
                 : first;
  }

  Context context;
  Array host = Array::filled(f32, {3, 2, 2}, 1);
  Array x = Array::filled(f32, {2, 2}, 1);
};

TEST_F(Placing, PackedWeightsAndExpertsReportTheirOptions) {
  const PackedWeights loose(context, host, {.batch_invariant = false, .device = Device{}});
  EXPECT_FALSE(loose.batch_invariant());
  EXPECT_TRUE(PackedWeights(context, host).batch_invariant());
  EXPECT_EQ(loose.device(), Device{});
  EXPECT_FALSE(loose.cache_slots());
  EXPECT_EQ(loose.cache_counts(context).misses, 0);
  EXPECT_TRUE(
      fails(ErrorKind::value, "another batch_invariant", [&] { PackedWeights(context, loose); }));

  const Experts strict(context, loose, loose, {.gating = Gating::none});
  EXPECT_TRUE(strict.batch_invariant());
  EXPECT_EQ(strict.device(), Device{});
  EXPECT_EQ(strict.cache_counts(context).hits, 0);
  EXPECT_FALSE(Experts(context, host, host, {.gating = Gating::none, .batch_invariant = false})
                   .batch_invariant());
}

TEST_F(Placing, OptionsAreCheckedBeforeTheDeviceIsOpened) {
  EXPECT_TRUE(refuses("cache_slots needs a CUDA device", host, {.cache_slots = 1}));
  EXPECT_TRUE(refuses("cache_slots is -1", host, {.device = kDevice, .cache_slots = -1}));
  EXPECT_TRUE(refuses("device is unknown", host, {.device = Device{DeviceType::cuda, -1}}));
  EXPECT_TRUE(
      refuses("is on CUDA device 0, but device is the CPU", on_card(host), {.device = Device{}}));
  EXPECT_TRUE(refuses("was packed on the CPU, but device is CUDA device 0",
                      PackedWeights(context, host), {.device = kDevice}));
  EXPECT_TRUE(fails(ErrorKind::value, "w is one matrix",
                    [&] { PackedWeights(context, x, {.device = kDevice, .cache_slots = 1}); }));
}

TEST_F(Placing, WeightsMustBeWhereTheTokensAre) {
  const Array codes = Array::filled(u8, {2, 2}, 0);
  const Array scales = Array::filled(f32, {1, 1}, 1);
  const auto there = QuantizedTensor::from_fp8(on_card(codes), on_card(scales));
  EXPECT_EQ(there.device(), kDevice);
  EXPECT_EQ(linear_shape(on_card(x), there), x.shape());
  const auto is_refused = [](const char* message, const ConstTensor& rows, const Weights& w) {
    return fails(ErrorKind::value, message, [&] { linear_shape(rows, w); });
  };
  EXPECT_TRUE(is_refused("w is on CUDA device 0, but must be on the CPU", x, there));
  EXPECT_TRUE(is_refused("w is on the CPU", on_card(x), PackedWeights(context, x)));
  EXPECT_TRUE(is_refused("w is on the CPU", on_card(x), QuantizedTensor::from_fp8(codes, scales)));
  EXPECT_TRUE(is_refused("scales or zeros on CUDA device 0", x,
                         QuantizedTensor::from_fp8(codes, on_card(scales))));
  EXPECT_TRUE(
      fails(ErrorKind::value, "not offered on CUDA", [&] { dequantize(context, there, x); }));
}

TEST_F(Placing, WithoutADriverPackingOntoADeviceIsAnError) {
  if (call_driver("cuInit", 0)) GTEST_SKIP() << "there is a CUDA device";
  EXPECT_TRUE(fails(ErrorKind::device,
                    "PackedWeights: ", [&] { PackedWeights(context, host, {.device = kDevice}); }));
}

}  // namespace
}  // namespace halmoe::test
