// A machine with every matrix unit, in place of runtime/src/platform/matrix_units.cpp.

#include "runtime/src/platform/matrix_units.h"
#include "tests/cpp/quantized_case.h"
#include "tests/emulation/tiles.h"

namespace halmoe {
namespace {

bool& refuses_tiles() {
  static bool refuses = false;
  return refuses;
}

}  // namespace

internal::platform::MatrixUnits internal::platform::matrix_units() {
  return {.features = layouts::Features::avx512_bf16 | layouts::Features::amx};
}

bool internal::platform::is_tile_state_granted() {
  return !refuses_tiles();
}

namespace test {
namespace {

TEST(EmulatedMachine, TakesAmx) {
  EXPECT_EQ(Context().isa(), Isa::amx);
  EXPECT_EQ(available_isas().back(), Isa::amx);
}

bool runs_on_tiles(const Weights& w, int64_t rows, Precision precision) {
  Context context;
  const int64_t before = tile_products;
  linear(context, Array::filled(f32, {rows, 256}, 1), w, Array(f32, {rows, 64}),
         {.precision = precision});
  return tile_products > before;
}

TEST(EmulatedMachine, MultipliesBfloat16OnTiles) {
  Context context;
  const Array w = Array::filled(bf16, {64, 256}, 1);
  EXPECT_TRUE(runs_on_tiles(w, 5, Precision::bfloat16));
  EXPECT_FALSE(runs_on_tiles(w, 4, Precision::bfloat16));
  EXPECT_FALSE(runs_on_tiles(w, 64, Precision::float32));
  EXPECT_TRUE(
      runs_on_tiles(PackedWeights(context, w, {Precision::bfloat16}), 1, Precision::bfloat16));
}

TEST(EmulatedMachine, MultipliesQuantisedWeightsOnTiles) {
  if (std::ranges::count(available_isas(), Isa::avx512) == 0)
    GTEST_SKIP() << "decoding weights for AMX takes AVX-512";
  Context context;
  Random random;
  for (const QuantizedKind& kind : quantized_kinds()) {
    if (!kind.block.empty()) continue;
    const QuantizedCase w(random, kind, {64, 256});
    EXPECT_TRUE(runs_on_tiles(w.tensor, 17, Precision::int8)) << kind;
    EXPECT_FALSE(runs_on_tiles(w.tensor, 16, Precision::int8)) << kind;
    EXPECT_TRUE(
        runs_on_tiles(PackedWeights(context, w.tensor, {Precision::int8}), 1, Precision::int8))
        << kind;
    const PackedWeights fastest(context, w.tensor, {Precision::int8, false});
    EXPECT_TRUE(runs_on_tiles(fastest, 17, Precision::int8)) << kind;
    EXPECT_FALSE(runs_on_tiles(fastest, 16, Precision::int8)) << kind;
  }
}

TEST(EmulatedMachine, TakesTheNextFastestPathIfLinuxRefusesTheTiles) {
  refuses_tiles() = true;
  const Isa vectors = Context({.max_isa = Isa::avx512_vnni}).isa();
  EXPECT_EQ(Context().isa(), vectors);
  EXPECT_EQ(Context({.max_isa = Isa::amx}).isa(), vectors);
  EXPECT_EQ(Context({.max_isa = Isa::avx512_bf16}).isa(), Isa::avx512_bf16);
  EXPECT_EQ(std::ranges::count(available_isas(), Isa::amx), 0);
  refuses_tiles() = false;
}

}  // namespace
}  // namespace test
}  // namespace halmoe
