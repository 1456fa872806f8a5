// A machine with every matrix unit, in place of runtime/src/core/matrix_units.cpp.

#include "runtime/src/core/matrix_units.h"
#include "tests/cpp/support.h"

namespace halmoe {
namespace {

bool& refuses_tiles() {
  static bool refuses = false;
  return refuses;
}

}  // namespace

internal::MatrixUnits internal::matrix_units() {
  return {.features = layouts::Features::avx512_bf16 | layouts::Features::amx};
}

bool internal::is_tile_state_granted() {
  return !refuses_tiles();
}

namespace test {
namespace {

TEST(EmulatedMachine, TakesAmx) {
  EXPECT_EQ(Context().isa(), Isa::amx);
  EXPECT_EQ(available_isas().back(), Isa::amx);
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
