// Routes and runs one MoE layer at a real model's shape, checks it, and times it.

#include <cstdio>

#include "bench/native/workload.h"
#include "runtime/src/core/machine.h"
#include "runtime/src/cpu/matmul/select.h"
#include "tests/reference/layer.h"
#include "tests/reference/routing.h"

namespace halmoe::bench {
namespace {

double tolerance_for(DType x) {
  return x == DType::bf16 ? 4e-3 : 1e-5;
}

std::string path_for(const Context& context, DType x) {
  const auto features = internal::choose_isa(context.isa()).features;
  return std::string(internal::cpu::choose_exact(features, DType::bf16, x).path->name);
}

struct Batch {
  Array x;
  Array logits;
  Array expert_ids;
  Array weights;
  Array out;

  Batch(Random& random, const Model& model, int64_t tokens, DType dtype)
      : x(Array::random(random, dtype, {tokens, model.model_width})),
        logits(Array::random(random, DType::f32, {tokens, model.experts}, 3)),
        expert_ids(DType::i32, {tokens, model.top_k}),
        weights(DType::f32, {tokens, model.top_k}),
        out(dtype, x.shape()) {}
};

/// Against float64 loops, on the last token alone: they take a while.
double error_of(const Layer& layer, const Batch& batch) {
  const auto last = [](const Array& rows) { return rows.slice(0, rows.shape()[0] - 1, 1); };
  const auto routed =
      reference::route(last(batch.logits), layer.model.top_k, {.renormalize = true});
  return relative_error(last(batch.out), reference::moe(last(batch.x), routed.expert_ids,
                                                        routed.weights, layer.gate_up, layer.down));
}

/// Returns whether every result was right.
bool print_table(Context& context, const Layer& layer, const Experts& experts,
                 const Ceilings& ceilings, DType dtype) {
  const Model& model = layer.model;
  Random random(1);
  std::printf("tokens  busiest expert  median ms  GFLOP/s  of roofline    error\n");
  bool is_right = true;
  for (const int64_t tokens : {1, 32, 512}) {
    struct Trial {
      double seconds;
      Work work;
      Batch batch;
      std::vector<double> counts;
    };
    std::vector<Trial> trials;
    // Fresh routing each time, so that weights come from memory as they do in a model.
    for (int64_t round = 0; round < 7 + 128 / tokens; ++round) {
      const Batch b(random, model, tokens, dtype);
      std::vector<double> counts;
      const double seconds = seconds_of([&] {
        route(context, b.logits, model.top_k, b.expert_ids, b.weights, {.renormalize = true});
        counts = reference::values_of(plan(context, b.expert_ids, model.experts).counts());
        experts(context, b.x, b.expert_ids, b.weights, b.out);
      });
      trials.push_back({seconds, layer.work(b.x, b.expert_ids), b, counts});
    }
    std::ranges::sort(trials, {}, &Trial::seconds);
    const auto& [seconds, work, batch, counts] = trials[trials.size() / 2];
    const double error = error_of(layer, batch);
    is_right = is_right && error < tolerance_for(dtype);
    std::printf("%6ld  %9.0f rows  %9.2f  %7.1f  %10.0f%%  %7.1e\n", tokens,
                std::ranges::max(counts), seconds * 1e3, work.flops / seconds / 1e9,
                100 * ceilings.seconds_for(work) / seconds, error);
  }
  return is_right;
}

int run() {
  const Model model = kReferenceModel;
  Context context;
  Random random(0);
  const Ceilings ceilings = measure_ceilings(context);
  std::printf("%d threads, %s: %.1f GB/s from memory\n", context.num_threads(),
              std::string(name_of(context.isa())).c_str(), ceilings.bytes_per_second / 1e9);
  std::printf("One layer of %s (D %ld, H %ld, E %ld, k %ld), random bfloat16 weights\n", model.name,
              model.model_width, model.expert_width, model.experts, model.top_k);
  const Layer layer(random, model, DType::bf16);
  const Experts experts(context, layer.gate_up, layer.down);

  bool is_right = true;
  for (const DType dtype : {DType::bf16, DType::f32}) {
    const double rate =
        dtype == DType::bf16 ? ceilings.bfloat16_flops_per_second : ceilings.flops_per_second;
    std::printf("\nx in %s takes the path \"%s\", whose ceiling is %.0f GFLOP/s\n",
                std::string(name_of(dtype)).c_str(), path_for(context, dtype).c_str(), rate / 1e9);
    is_right &= print_table(context, layer, experts, ceilings, dtype);
  }
  std::printf("\n%s the float64 reference within %.0e in bfloat16 and %.0e in float32.\n",
              is_right ? "Matches" : "DOES NOT MATCH", tolerance_for(DType::bf16),
              tolerance_for(DType::f32));
  return is_right ? 0 : 1;
}

}  // namespace
}  // namespace halmoe::bench

int main() {
  try {
    return halmoe::bench::run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
