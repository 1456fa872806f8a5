// The backward passes of the activation and of the router. Matrices are (column, row).

#include "schedules/cpu/gradients.h"
#include "generators/support.h"
#include "schedules/cuda/route.h"

namespace halmoe::generators {
namespace {

class ActivateBackward : public Generator<ActivateBackward> {
 public:
  Input<Buffer<float, 2>> gate{"gate"};
  Input<Buffer<float, 2>> up{"up"};
  Input<Buffer<float, 2>> grad{"grad"};
  Input<Buffer<float, 1>> weights{"weights"};
  Input<Buffer<float, 1>> bias_term{"bias_term"};
  Input<int> kind{"kind"};
  Input<float> alpha{"alpha"};
  Input<float> limit{"limit"};
  // Four buffers. The last is an output only so that the kernel allocates nothing.
  Output<Func> terms{"terms", {Float(32), Float(32), Float(32), Float(32)}, 2};
  Output<Buffer<float, 1>> weight_gradient{"weight_gradient"};

  void generate() {
    auto stages =
        algorithms::activate_backward(gate, up, grad, weights, bias_term, grad.dim(0).extent(),
                                      {.kind = kind, .alpha = alpha, .limit = limit});
    terms = stages.terms;
    weight_gradient = stages.weight_gradient;
    std::vector<OutputImageParam> outs = stages.terms.output_buffers();
    allow_any_strides(gate, up, outs[0]);
    outs[1].dim(0).set_stride(Expr());
    require_dense_rows(grad, weights, bias_term, weight_gradient);
    schedule(*this, schedules::cpu::activate_backward, stages, get_target(),
             gate.dim(0).stride() == 1 && up.dim(0).stride() == 1 && outs[0].dim(0).stride() == 1 &&
                 outs[1].dim(0).stride() == 1);
  }
};

class RouteBackward : public Generator<RouteBackward> {
 public:
  Input<Buffer<float, 2>> logits{"logits"};
  Input<Buffer<int32_t, 2>> ids{"ids"};
  Input<Buffer<float, 2>> grad{"grad"};
  Input<bool> is_softmax{"is_softmax"};
  Input<bool> renormalize{"renormalize"};
  Input<float> scale{"scale"};
  Output<Buffer<float, 2>> out{"out"};

  void configure() {
    if (get_target().has_gpu_feature()) return;
    // Outputs only so that the kernel allocates nothing.
    terms_ = add_output<Buffer<float, 2>>("terms");
    summary_ = add_output<Func>("summary", std::vector(3, Float(32)), 1);
  }

  void generate() {
    auto stages = algorithms::route_backward(logits, ids, grad,
                                             {.experts = logits.dim(0).extent(),
                                              .top_k = ids.dim(0).extent(),
                                              .is_softmax = is_softmax,
                                              .renormalize = renormalize,
                                              .scale = scale,
                                              .adds_picks = !get_target().has_gpu_feature()});
    out = stages.out;
    require_dense_rows(logits, ids, grad, out);
    if (get_target().has_gpu_feature()) {
      schedules::cuda::route_backward(stages);
      schedules::cuda::finish(get_pipeline());
    } else {
      *terms_ = stages.scorer.terms;
      require_dense_rows(*terms_);
      *summary_ = stages.summary;
      stages.summary.output_buffers()[0].dim(0).set_min(0);
      schedule(*this, schedules::cpu::route_backward, stages, get_target(), logits, is_softmax);
    }
  }

 private:
  Output<Buffer<float, 2>>* terms_ = nullptr;
  Output<Func>* summary_ = nullptr;
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::ActivateBackward, activate_backward)
HALIDE_REGISTER_GENERATOR(halmoe::generators::RouteBackward, route_backward)
