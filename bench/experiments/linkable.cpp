// Holds the linkable kernels to the API's instruction set, for a fair comparison.

#include <HalideRuntime.h>

#include <string_view>

namespace {

bool allows_avx2 = true;
bool allows_avx512 = true;

int can_use(int count, const std::uint64_t* features) {
  const auto needs = [&](int feature) { return (features[feature / 64] >> feature % 64 & 1) != 0; };
  if (needs(halide_target_feature_avx512) && !allows_avx512) return 0;
  if (needs(halide_target_feature_avx2) && !allows_avx2) return 0;
  return halide_default_can_use_target_features(count, features);
}

}  // namespace

/// Halide picks a kernel's instruction set at its first call, so this comes before.
extern "C" void halmoe_cap_instruction_set(const char* name) {
  const std::string_view isa = name;
  allows_avx2 = isa != "baseline";
  allows_avx512 = allows_avx2 && isa != "avx2" && isa != "avx_vnni";
  halide_set_custom_can_use_target_features(can_use);
}
