#include "tests/ggml/layer_graph.h"

namespace halmoe::ggml_test {
namespace {

class LayerBuilder {
 public:
  LayerBuilder(Model& model, const LayerForm& form, ggml_type type, int tokens)
      : model_(model),
        context_(model.context()),
        form_(form),
        type_(type),
        tokens_(tokens),
        ids_(model.ids(kExperts, form.slots, tokens, form.skips_some)) {}

  ggml_tensor* build() {
    // As in a model, the inputs are results, whose memory the allocator is free to use again.
    ggml_tensor* weights = ggml_sigmoid(context_, model_.floats(1, form_.slots, tokens_));
    ggml_tensor* x = ggml_neg(context_, model_.floats(kModelWidth, tokens_));
    ggml_build_forward_expand(model_.graph(), weights);
    x = ggml_reshape_3d(context_, x, kModelWidth, 1, tokens_);
    if (form_.weighs_first) {
      x = ggml_repeat_4d(context_, x, kModelWidth, form_.slots, tokens_, 1);
      x = ggml_mul(context_, x, weights);
    }
    ggml_tensor* activated = hidden(x);
    ggml_tensor* down = with_extra(project(activated, kModelWidth), activated);
    ggml_tensor* out = sum(form_.weighs_first ? down : ggml_mul(context_, down, weights));
    model_.add_output(out);
    if (form_.extra == Extra::output_of_slots) model_.add_output(down);
    if (form_.extra == Extra::reader_of_slots) model_.add_output(ggml_neg(context_, down));
    return out;
  }

 private:
  ggml_tensor* multiply(ggml_type type, ggml_tensor* x, int columns) {
    return ggml_mul_mat_id(context_, model_.matrices(type, x->ne[0], columns, kExperts), x, ids_);
  }

  ggml_tensor* project(ggml_tensor* x, int columns) {
    ggml_tensor* product = multiply(type_, x, columns);
    if (!form_.has_biases) return product;
    return ggml_add_id(context_, product, model_.floats(columns, kExperts), ids_);
  }

  ggml_tensor* hidden(ggml_tensor* x) {
    const bool is_merged = form_.gate == Gate::merged || form_.gate == Gate::merged_with_views;
    ggml_tensor* first = project(x, is_merged ? 2 * kExpertWidth : kExpertWidth);
    if (form_.gate != Gate::merged_with_views) {
      ggml_tensor* up = form_.gate == Gate::apart ? project(x, kExpertWidth) : nullptr;
      return form_.activation(context_, first, up);
    }
    const auto half = [&](int which) {
      return ggml_view_3d(context_, first, kExpertWidth, form_.slots, tokens_, first->nb[1],
                          first->nb[2], which * first->nb[1] / 2);
    };
    return form_.activation(context_, half(0), half(1));
  }

  ggml_tensor* with_extra(ggml_tensor* down, ggml_tensor* activated) {
    if (form_.extra == Extra::expert_scales) {
      ggml_tensor* scales = model_.floats(1, kExperts, tokens_);
      return ggml_mul(context_, down, ggml_get_rows(context_, scales, ids_));
    }
    if (form_.extra != Extra::lora) return down;
    ggml_tensor* low_rank = multiply(GGML_TYPE_F32, activated, 8);
    return ggml_add(context_, down, multiply(GGML_TYPE_F32, low_rank, kModelWidth));
  }

  ggml_tensor* sum(ggml_tensor* slots) {
    std::vector<ggml_tensor*> views;
    for (int slot = 0; slot < form_.slots; ++slot) {
      views.push_back(
          ggml_view_2d(context_, slots, kModelWidth, tokens_, slots->nb[2], slot * slots->nb[1]));
      ggml_build_forward_expand(model_.graph(), views.back());
    }
    ggml_tensor* total = views.front();
    for (int slot = 1; slot < form_.slots; ++slot) total = ggml_add(context_, total, views[slot]);
    return form_.slots == 1 ? ggml_cont(context_, total) : total;
  }

  Model& model_;
  ggml_context* context_;
  const LayerForm& form_;
  ggml_type type_;
  int tokens_;
  ggml_tensor* ids_;
};

}  // namespace

ggml_tensor* add_layer(Model& model, const LayerForm& form, ggml_type type, int tokens) {
  return LayerBuilder(model, form, type, tokens).build();
}

}  // namespace halmoe::ggml_test
