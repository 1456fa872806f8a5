// The linkable router and plan. docs/kernels.md fixes their buffers.

#include "generators/linkable/checks.h"
#include "halmoe/route.h"
#include "schedules/cpu/route.h"

namespace halmoe::generators {
namespace {

class Route : public Generator<Route> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 2>> logits{"logits"};  // (expert, token)
  Input<Buffer<float, 1>> bias{"bias"};
  Input<int> top_k{"top_k"}, scoring{"scoring"};
  Input<int> renormalize{"renormalize"};
  Input<float> scale{"scale"};
  Input<int> groups{"groups"}, top_groups{"top_groups"}, group_ranking{"group_ranking"};
  Output<Buffer<int32_t, 2>> out_ids{"out_ids"};  // (slot, token)
  Output<Buffer<float, 2>> out_weights{"out_weights"};

  void configure() { hold_elements(type, logits); }

  void generate() {
    const Expr experts = logits.dim(0).extent();
    const Expr tokens = logits.dim(1).extent();
    const Expr is_softmax = scoring == static_cast<int>(Scoring::softmax);
    const Var expert("expert");
    const Var token("token");
    auto stages = algorithms::route(
        lambda(expert, token, algorithms::widen(type, as_stored(type, logits)(expert, token))),
        bias,
        {.tokens = tokens,
         .experts = experts,
         .top_k = top_k,
         .is_softmax = is_softmax,
         .renormalize = renormalize != 0,
         .scale = scale,
         .groups = groups,
         .top_groups = top_groups,
         .sums_best_two = group_ranking == static_cast<int>(GroupRanking::top2_sum)},
        algorithms::rank_by_scanning);
    out_ids = stages.ids;
    out_weights = stages.weights;

    require_dense_rows(logits, out_ids, out_weights);
    allow_any_strides(bias);
    require_elements(*this, logits);
    bias.dim(0).set_extent(experts);
    out_ids.dim(0).set_extent(top_k).dim(1).set_extent(tokens);
    out_weights.dim(0).set_extent(top_k).dim(1).set_extent(tokens);
    add_requirement(scoring == 0 || scoring == 1, "scoring is", scoring,
                    "but must be 0 (softmax) or 1 (sigmoid)");
    add_requirement(group_ranking == 0 || group_ranking == 1, "group_ranking is", group_ranking,
                    "but must be 0 (top2_sum) or 1 (max)");
    add_requirement(groups >= 1 && experts % groups == 0, "groups is", groups,
                    "but must divide the", experts, "experts");
    add_requirement(top_groups >= 1 && top_groups <= groups, "top_groups is", top_groups,
                    "but must be from 1 to", groups);
    const Expr eligible = experts / groups * top_groups;
    add_requirement(top_k >= 1 && top_k <= eligible, "top_k is", top_k, "but must be from 1 to",
                    eligible);
    schedules::cpu::route(stages, get_target(), is_softmax);
  }
};

class Plan : public Generator<Plan> {
 public:
  Input<Buffer<int32_t, 2>> expert_ids{"expert_ids"};  // (slot, token)
  Input<int> experts{"experts"}, pad_to{"pad_to"}, capacity{"capacity"};
  Output<Buffer<int32_t, 1>> offsets{"offsets"};
  Output<Buffer<int32_t, 1>> assignment_of_row{"assignment_of_row"};
  Output<Buffer<int32_t, 1>> row_of_assignment{"row_of_assignment"};

  void generate() {
    const Expr top_k = expert_ids.dim(0).extent();
    const Expr assignments = top_k * expert_ids.dim(1).extent();
    const Expr rows =
        select(capacity > 0, cast<int64_t>(experts) * capacity,
               (assignments + cast<int64_t>(experts) * (pad_to - 1)) / pad_to * pad_to);
    const Expr given_rows = assignment_of_row.dim(0).extent();
    auto stages = algorithms::plan(checked_map(by_assignment(expert_ids), "expert_ids", experts),
                                   {.assignments = assignments,
                                    .experts = experts,
                                    .rows = given_rows,
                                    .pad_to = pad_to,
                                    .capacity = capacity});
    const Var i("i");
    offsets(i) = stages.ends(i);
    assignment_of_row(i) = stages.assignment_of_row(i);
    row_of_assignment(i) = stages.row_of_assignment(i);

    require_dense_rows(expert_ids, offsets, assignment_of_row, row_of_assignment);
    require_elements(*this, expert_ids);
    add_requirement(experts >= 1, "experts is", experts, "but must be at least 1");
    add_requirement(pad_to >= 1 && capacity >= 0 && (pad_to == 1 || capacity == 0), "pad_to is",
                    pad_to, "and capacity", capacity,
                    "but they must be at least 1 and 0, and only one may be more");
    add_requirement(
        max(rows, cast<int64_t>(top_k) * expert_ids.dim(1).extent() + experts) < INT32_MAX,
        "there must be fewer than 2^31 rows");
    add_requirement(given_rows == rows, "assignment_of_row has", given_rows,
                    "entries, but must have", rows);
    offsets.dim(0).set_extent(experts);
    row_of_assignment.dim(0).set_extent(assignments);
    schedules::cpu::plan_tables(stages);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Route, route)
HALIDE_REGISTER_GENERATOR(halmoe::generators::Plan, plan)
