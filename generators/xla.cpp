// The kernels under XLA scatter and gather. Tensors are (column, low, high); offsets are by run.

#include "generators/algorithms/xla.h"
#include "generators/support.h"
#include "schedules/cpu/xla.h"

namespace halmoe::generators {
namespace {

Type element_type(DType dtype) {
  const bool is_signed = dtype >= DType::i8 && dtype <= DType::i64;
  return is_signed ? Int(8 * size_of(dtype)) : storage_type(dtype);
}

void constrain_strides(OutputImageParam tensor) {
  tensor.dim(0).set_stride(Expr());
  tensor.dim(1).set_stride(1);
  tensor.dim(2).set_stride(1 << layouts::kRunOffsetLowBits);
}

void address_by_offset(OutputImageParam tensor) {
  allow_any_strides(tensor);
  constrain_strides(tensor);
}

class MoveRuns : public Generator<MoveRuns> {
 public:
  GeneratorParam<ReduceMode> mode{"mode",
                                  ReduceMode::replace,
                                  {{"replace", ReduceMode::replace},
                                   {"sum", ReduceMode::sum},
                                   {"prod", ReduceMode::prod},
                                   {"min", ReduceMode::min},
                                   {"max", ReduceMode::max}}};
  DTypeParam from{"from"}, to{"to"};
  Input<Buffer<void, 3>> source{"source"};
  Input<Buffer<int64_t, 1>> from_offsets{"from_offsets"};
  Input<Buffer<int64_t, 1>> to_offsets{"to_offsets"};
  Output<Func> out{"out"};

  void configure() { source.set_type(element_type(from)); }

  void generate() {
    auto stages = algorithms::move_runs(mode, from, to, element_type(to), source, from_offsets,
                                        to_offsets, to_offsets.dim(0).extent());
    out = stages.out;
    require_dense_rows(from_offsets, to_offsets);
    address_by_offset(ImageParam(source));
    address_by_offset(stages.out.output_buffer());
    schedule(*this, schedules::cpu::move_runs, stages, get_target(), source,
             mode == ReduceMode::sum && to == DType::f32);
  }
};

class ComplexProduct : public Generator<ComplexProduct> {
 public:
  DTypeParam type{"type"};
  Input<Buffer<void, 3>> real{"real"};
  Input<Buffer<void, 3>> imaginary{"imaginary"};
  Input<Buffer<int64_t, 1>> from_offsets{"from_offsets"};
  Input<Buffer<int64_t, 1>> to_offsets{"to_offsets"};
  Output<Func> out{"out"};

  void configure() {
    real.set_type(storage_type(type));
    imaginary.set_type(storage_type(type));
  }

  void generate() {
    auto stages = algorithms::multiply_complex_runs(real, imaginary, from_offsets, to_offsets,
                                                    to_offsets.dim(0).extent());
    out = stages.out;
    require_dense_rows(from_offsets, to_offsets);
    address_by_offset(ImageParam(real));
    address_by_offset(ImageParam(imaginary));
    address_by_offset(stages.out.output_buffers()[0]);
    // A tuple's second buffer takes its bounds from the first.
    constrain_strides(stages.out.output_buffers()[1]);
    schedule(*this, schedules::cpu::runs_in_order, stages);
  }
};

class AddScalars : public Generator<AddScalars> {
 public:
  DTypeParam index_type{"index_type"};
  Input<Buffer<float, 1>> source{"source"};
  Input<Buffer<void, 1>> index{"index"};
  Input<int> size{"size"};
  Input<bool> clips{"clips"};
  Output<Buffer<float, 1>> out{"out"};

  void configure() { index.set_type(element_type(index_type)); }

  void generate() {
    auto stages = algorithms::add_scalars(source, index, source.dim(0).extent(), size, clips);
    out = stages.out;
    require_dense_rows(source, index, out);
    schedule(*this, schedules::cpu::add_scalars, stages, source, index, clips);
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::MoveRuns, xla_move)
// The same generator, for the table's row that has fewer instruction sets.
HALIDE_REGISTER_GENERATOR(halmoe::generators::MoveRuns, xla_move_rare)
HALIDE_REGISTER_GENERATOR(halmoe::generators::AddScalars, xla_add_scalars)
HALIDE_REGISTER_GENERATOR(halmoe::generators::ComplexProduct, xla_complex_product)
