// float32 rows times pair panels, which it widens.

#include "generators/units/pair_products.h"
#include "schedules/cpu/units/fma/pairs.h"

namespace halmoe::generators {
namespace {

class MatmulPairs : public PairProducts<MatmulPairs, float> {
 public:
  void generate() {
    auto stages = multiply();
    require_staged_rows();
    schedule(*this, schedules::cpu::matmul_pairs, stages, schedules::cpu::Prefetcher(*this),
             weights, upcoming());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MatmulPairs, matmul_pairs)
