#include "halmoe/xla.h"

#include "runtime/src/cpu/xla/xla.h"

namespace halmoe {
namespace {

using namespace internal;
using namespace internal::xla;

constexpr Checker kScatter("xla_scatter");
constexpr Checker kGather("xla_gather");

void check_mode(ReduceMode mode, DType dtype) {
  kScatter.require(mode <= ReduceMode::max, "reduce_mode is no ReduceMode");
  if (is_complex(dtype) && (mode == ReduceMode::min || mode == ReduceMode::max)) {
    kScatter.fail(ErrorKind::type, "dst is ", dtype, ", but reduce_mode ",
                  mode == ReduceMode::min ? "min" : "max", " needs real numbers");
  }
}

}  // namespace

void xla_scatter(Context& context, const ConstTensor& dst, const ConstTensor& index,
                 const ConstTensor& src, const Tensor& out, const XlaScatterOptions& options) {
  const Windows windows = scatter_windows(kScatter, dst, index, src, options);
  const ReduceMode mode = options.reduce_mode;
  check_mode(mode, dst.dtype());
  kScatter.output("out", out, dst.dtype(), dst.shape(), {{"index", index}, {"src", src}});
  if (!is_same_view(out, dst)) kScatter.apart("out", out, {"dst", dst});

  Call call(context, kScatter);
  check_starts(kScatter, windows, "dst");
  if (element_count(dst.shape()) > 0) scatter_on_cpu(call, windows, mode, dst, src, out);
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
  if (element_count(out.shape()) > 0) gather_on_cpu(call, windows, src, out);
}

}  // namespace halmoe
