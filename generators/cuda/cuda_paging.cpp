// The kernels of a cache of experts. An output that has a directory's table, or its counts, is the
// same memory as the input.

#include "generators/cuda/support.h"
#include "schedules/cuda/paging.h"

namespace halmoe::generators {
namespace {

using layouts::cuda::kMostPagedExperts;

class UpdateDirectory : public Generator<UpdateDirectory> {
 public:
  Input<Buffer<int32_t, 2>> table{"table"};
  Input<Buffer<int32_t, 1>> ids{"ids"};
  Input<int> experts{"experts", 1, 1, kMostPagedExperts};
  Input<bool> is_early{"is_early"};
  Output<Buffer<int32_t, 2>> out{"out"};

  void generate() {
    auto stages = algorithms::update_directory(table, experts, ids, ids.dim(0).extent(), is_early);
    out = stages.out;
    require_dense_rows(table, ids, out);
    schedules::cuda::update_directory(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

class PlaceMisses : public Generator<PlaceMisses> {
 public:
  Input<Buffer<int32_t, 1>> slot_of{"slot_of"}, ends{"ends"};
  Input<int> slots{"slots", 0, 0, kMostPagedExperts};
  Input<Buffer<int64_t, 1>> counts{"counts"};
  Output<Buffer<int32_t, 2>> out{"out"};
  Output<Buffer<int64_t, 1>> counts_after{"counts_after"};

  void generate() {
    auto stages = algorithms::place_misses(slot_of, ends.dim(0).extent(), slots, ends, counts);
    out = stages.out;
    counts_after = stages.counts;
    require_dense_rows(slot_of, counts, out, counts_after);
    allow_any_strides(ends);
    schedules::cuda::place_misses(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

/// Entry i is expert i unless `has_experts`, and goes to slot i unless `has_slots`.
class CopyPages : public Generator<CopyPages> {
 public:
  Input<Buffer<uint32_t, 2>> from{"from"};  // (word, expert)
  Input<Buffer<int32_t, 1>> expert_of{"expert_of"}, slot_of{"slot_of"};
  Input<bool> has_experts{"has_experts"}, has_slots{"has_slots"};
  Output<Buffer<uint32_t, 2>> out{"out"};  // (word, slot)

  void generate() {
    const Var entry("entry");
    // Straight from the buffer: Halide lifts a guard out of its loops only if it calls no Func.
    const auto listed_expert = [&](const Expr& any) {
      return select(has_experts,
                    Halide::Internal::Call::make(ImageParam(expert_of).parameter(), {any}), any);
    };
    auto stages = algorithms::copy_pages(from, from.dim(0).extent() / 4, listed_expert,
                                         lambda(entry, select(has_slots, slot_of(entry), entry)),
                                         expert_of.dim(0).extent());
    out = stages.out;
    require_dense_rows(from, out);
    allow_any_strides(expert_of, slot_of);
    schedules::cuda::copy_pages(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::UpdateDirectory, update_directory)
HALIDE_REGISTER_GENERATOR(halmoe::generators::PlaceMisses, place_misses)
HALIDE_REGISTER_GENERATOR(halmoe::generators::CopyPages, copy_pages)
