// A Halide library that knows nothing of halmoe. It has a parallel loop, and can fail.

#include <Halide.h>

namespace {

class Neighbour : public Halide::Generator<Neighbour> {
 public:
  Input<int> factor{"factor", 1, 1, 10};
  Output<Buffer<int32_t, 1>> out{"out"};

  void generate() {
    const Var i("i");
    out(i) = i * factor;
    out.parallel(i);
  }
};

}  // namespace

HALIDE_REGISTER_GENERATOR(Neighbour, neighbour)
