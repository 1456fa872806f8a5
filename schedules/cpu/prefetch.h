// What a schedule can ask to have prefetched. A prefetch never faults, wherever it points.
#pragma once

#include "schedules/cpu/tiles.h"
#include "schedules/passes/prefetch.h"

namespace halmoe::schedules::cpu {

/// How far ahead to ask for a long stream, and for each of kStreams short ones.
inline constexpr int kLongStreamLead = 2048;
inline constexpr int kShortStreamLead = 256;

#if HALIDE_VERSION_MAJOR == 21

/// It does nothing on a target whose Registers do not prefetch.
class Prefetcher {
 public:
  /// The generator's outputs must be defined.
  explicit Prefetcher(Internal::GeneratorBase& generator)
      : pipeline_(generator.get_pipeline()),
        is_on_(registers_of(generator.context().target()).prefetches) {}

  /// Each vector load from `buffer` also asks for the line that lies `bytes` further on.
  void ahead(const ImageParam& buffer, const Expr& bytes) const {
    add<detail::FetchAhead>(buffer.name(), bytes);
    add<detail::DeclarePrefetch>(buffer.name());
  }

  /// Spreads the fetching of `upcoming` into L2 over the steps of a loop nest, a line a step at
  /// most.
  void meanwhile(const Upcoming& upcoming) const {
    add<detail::FetchMeanwhile>(upcoming);
    add<detail::DeclarePrefetch>(pipeline_.outputs().front().name());
  }

 private:
  template <class Pass>
  void add(const auto&... arguments) const {
    if (is_on_) Pipeline(pipeline_).add_custom_lowering_pass(new Pass(arguments...));
  }

  Pipeline pipeline_;
  bool is_on_;
};

#else

/// Under another Halide, kernels give the same results with no prefetch.
struct Prefetcher {
  explicit Prefetcher(Internal::GeneratorBase& /*generator*/) {}
  void ahead(const ImageParam& /*buffer*/, const Expr& /*bytes*/) const {}
  void meanwhile(const Upcoming& /*upcoming*/) const {}
};

#endif

}  // namespace halmoe::schedules::cpu
