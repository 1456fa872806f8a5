// What a schedule can ask to have prefetched. A prefetch never faults, wherever it points.
#pragma once

#include "schedules/cpu/tiles.h"
#include "schedules/passes/prefetch.h"

namespace halmoe::schedules::cpu {

using passes::Upcoming;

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
    add<passes::FetchAhead>(buffer.name(), bytes);
    add<passes::DeclarePrefetch>(buffer.name());
  }

  /// The same for each AMX tile that is loaded from `buffer`.
  void tiles_ahead(const ImageParam& buffer, int bytes) const {
    add<passes::FetchTilesAhead>(buffer.name(), bytes);
    add<passes::DeclarePrefetch>(buffer.name());
  }

  /// Spreads the fetching of `upcoming` into L2 over the steps of a loop nest. A step asks for one
  /// line at most, unless it is long.
  void meanwhile(const Upcoming& upcoming, bool has_long_steps = false) const {
    add<passes::FetchMeanwhile>(upcoming, has_long_steps);
    add<passes::DeclarePrefetch>(pipeline_.outputs().front().name());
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
  void tiles_ahead(const ImageParam& /*buffer*/, int /*bytes*/) const {}
  void meanwhile(const Upcoming& /*upcoming*/, bool /*has_long_steps*/ = false) const {}
};

#endif

}  // namespace halmoe::schedules::cpu
