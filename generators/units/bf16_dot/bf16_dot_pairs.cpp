// bfloat16 rows times pair panels, on AVX-512's dot products.

#include "generators/units/pair_products.h"
#include "schedules/cpu/units/bf16_dot/pairs.h"

namespace halmoe::generators {
namespace {

class MatmulBf16Dot : public PairProducts<MatmulBf16Dot, uint16_t> {
 public:
  void generate() {
    auto stages = multiply();
    require_staged_rows();
    schedule(*this, schedules::cpu::matmul_bf16_dot, stages, schedules::cpu::Prefetcher(*this),
             weights, upcoming());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulBf16Dot, matmul_bf16_dot)
