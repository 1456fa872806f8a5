// A generator's `schedule`, replaced by the estimates that an autoscheduler needs. They come from
// the file that HALMOE_ESTIMATES names, as switch.h describes a launch.
#pragma once

#include <Halide.h>

#include <cstdlib>
#include <fstream>
#include <string>

namespace halmoe::generators {

inline Halide::Region read_region(std::istream& launch, int dimensions) {
  Halide::Region region;
  for (int extent = 0; std::ssize(region) < dimensions && launch >> extent;) {
    region.emplace_back(0, extent);
  }
  return region;
}

inline void set_estimates(Halide::Internal::AbstractGenerator& generator) {
  using namespace Halide;
  std::ifstream launch(std::getenv("HALMOE_ESTIMATES"));
  std::string threads;
  launch >> threads;
  _halide_user_assert(!launch.fail()) << "the kernel is not launched at this size\n";
  for (const auto& argument : generator.arginfos()) {
    if (argument.dir == Internal::ArgInfoDirection::Output) {
      Func output = generator.output_func(argument.name).at(0);
      for (int part = 0; part < output.outputs(); ++part) {
        const Region region = read_region(launch, output.dimensions());
        if (part == 0) output.set_estimates(region);
      }
    } else if (Parameter input = generator.input_parameter(argument.name).at(0);
               input.is_buffer()) {
      int axis = 0;
      for (const Range& range : read_region(launch, input.dimensions())) {
        input.set_min_constraint_estimate(axis, range.min);
        input.set_extent_constraint_estimate(axis++, range.extent);
      }
    } else {
      std::string value;
      launch >> value;
      input.set_estimate(Internal::simplify(cast(input.type(), Expr(std::stod(value)))));
    }
  }
  _halide_user_assert(!launch.fail()) << "the estimates do not fit the generator's arguments\n";
  if (!generator.context().autoscheduler_params().extra.contains("parallelism")) {
    generator.set_generatorparam_value("autoscheduler.parallelism", threads);
  }
}

/// A linkable kernel computes its checks first, whatever the schedule. Mullapudi2016 refuses a
/// pipeline with any stage placed already.
inline void forget_placed_stages(Halide::Internal::AbstractGenerator& generator) {
  using namespace Halide;
  for (const auto& argument : generator.arginfos()) {
    if (argument.dir != Internal::ArgInfoDirection::Output) continue;
    const Func output = generator.output_func(argument.name).at(0);
    for (const auto& [name, stage] : Internal::find_transitive_calls(output.function())) {
      if (name != output.name()) Func(stage).compute_inline();
    }
  }
}

void schedule(Halide::Internal::AbstractGenerator& generator, const auto&... /*written*/) {
  set_estimates(generator);
  if (generator.context().autoscheduler_params().name == "Mullapudi2016") {
    forget_placed_stages(generator);
  }
}

}  // namespace halmoe::generators
