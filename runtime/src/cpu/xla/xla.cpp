#include "runtime/src/cpu/xla/xla.h"

#include "runtime/src/cpu/xla/accumulator.h"
#include "runtime/src/cpu/xla/split.h"

namespace halmoe::internal::xla {
namespace {

void move_windows(const Executor& executor, const Windows& windows, ReduceMode mode,
                  Direction direction, const Strided& operand, const Strided& sequence) {
  run(executor, transfer_of(windows, direction, operand, sequence),
      Mover(executor, mode, direction, operand, sequence));
}

}  // namespace

void scatter_on_cpu(Call& call, const Windows& windows, ReduceMode mode, const ConstTensor& dst,
                    const ConstTensor& src, const Tensor& out) {
  const bool has_updates = element_count(src.shape()) > 0;
  std::optional<Accumulator> accumulator;
  if (has_updates && is_half(dst.dtype()) &&
      (mode == ReduceMode::sum || mode == ReduceMode::prod)) {
    accumulator.emplace(call, windows);
  }

  const Executor& executor = call.executor();
  const Strided result = Strided::of(out);
  if (!is_same_view(out, dst)) copy_box(executor, dst.shape(), Strided::of(dst), result);
  if (accumulator) {
    accumulator->reduce(executor, mode, Strided::of(src), result);
  } else if (has_updates) {
    move_windows(executor, windows, mode, Direction::to_operand, result, Strided::of(src));
  }
}

void gather_on_cpu(const Call& call, const Windows& windows, const ConstTensor& src,
                   const Tensor& out) {
  move_windows(call.executor(), windows, ReduceMode::replace, Direction::to_sequence,
               Strided::of(src), Strided::of(out));
}

}  // namespace halmoe::internal::xla
