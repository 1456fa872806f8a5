#include "halmoe/xla.h"

#include "runtime/src/xla/accumulator.h"

namespace halmoe {
namespace {

using namespace internal;
using namespace internal::xla;

constexpr Checker kScatter("xla_scatter");
constexpr Checker kGather("xla_gather");

bool is_same_view(const ConstTensor& a, const ConstTensor& b) {
  if (a.data() != b.data() || a.shape() != b.shape()) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape()[axis] > 1 && a.strides()[axis] != b.strides()[axis]) return false;
  }
  return true;
}

void check_mode(ReduceMode mode, DType dtype) {
  kScatter.require(mode <= ReduceMode::max, "reduce_mode is no ReduceMode");
  if (is_complex(dtype) && (mode == ReduceMode::min || mode == ReduceMode::max)) {
    kScatter.fail(ErrorKind::type, "dst is ", dtype, ", but reduce_mode ",
                  mode == ReduceMode::min ? "min" : "max", " needs real numbers");
  }
}

void move_windows(const Executor& executor, const Windows& windows, ReduceMode mode,
                  Direction direction, const Strided& operand, const Strided& sequence) {
  run(executor, transfer_of(windows, direction, operand, sequence),
      Mover(executor.isa(), mode, direction, operand, sequence));
}

}  // namespace

void xla_scatter(Context& context, const ConstTensor& dst, const ConstTensor& index,
                 const ConstTensor& src, const Tensor& out, const XlaScatterOptions& options) {
  const Windows windows = scatter_windows(kScatter, dst, index, src, options);
  const ReduceMode mode = options.reduce_mode;
  check_mode(mode, dst.dtype());
  kScatter.output("out", out, dst.dtype(), dst.shape(), {{"index", index}, {"src", src}});
  const bool is_in_place = is_same_view(out, dst);
  if (!is_in_place) kScatter.apart("out", out, {"dst", dst});

  Call call(context, kScatter);
  check_starts(kScatter, windows, "dst");
  if (element_count(dst.shape()) == 0) return;
  const bool has_updates = element_count(src.shape()) > 0;
  std::optional<Accumulator> accumulator;
  if (has_updates && is_half(dst.dtype()) &&
      (mode == ReduceMode::sum || mode == ReduceMode::prod)) {
    accumulator.emplace(call, windows);
  }

  const Executor& executor = call.executor();
  const Strided result = Strided::of(out);
  if (!is_in_place) copy_box(executor, dst.shape(), Strided::of(dst), result);
  if (accumulator) {
    accumulator->reduce(executor, mode, Strided::of(src), result);
  } else if (has_updates) {
    move_windows(executor, windows, mode, Direction::to_operand, result, Strided::of(src));
  }
}

Dims xla_gather_shape(const ConstTensor& src, const ConstTensor& index,
                      const XlaGatherOptions& options) {
  return gather_windows(kGather, src, index, options).sequence_shape;
}

void xla_gather(Context& context, const ConstTensor& src, const ConstTensor& index,
                const Tensor& out, const XlaGatherOptions& options) {
  const Windows windows = gather_windows(kGather, src, index, options);
  kGather.output("out", out, src.dtype(), windows.sequence_shape, {{"src", src}, {"index", index}});

  const Call call(context, kGather);
  check_starts(kGather, windows, "src");
  if (element_count(out.shape()) == 0) return;
  move_windows(call.executor(), windows, ReduceMode::replace, Direction::to_sequence,
               Strided::of(src), Strided::of(out));
}

}  // namespace halmoe
