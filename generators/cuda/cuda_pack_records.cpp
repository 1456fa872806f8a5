// Stored weights into records.

#include "generators/cuda/record_inputs.h"
#include "schedules/cuda/records.h"

namespace halmoe::generators {
namespace {

using namespace algorithms::records;

class Pack : public Generator<Pack> {
 public:
  PackingParam packing{"packing"};
  GeneratorParam<Source> source{
      "source",
      Source::blocks,
      {{"blocks", Source::blocks}, {"apart", Source::apart}, {"floats", Source::floats}}};
  // StoredMatrix explains these.
  Input<Buffer<uint8_t, 3>> elements{"elements"};
  Input<int> depth{"depth", 1, 1, INT32_MAX};
  Input<int> format{"format"};
  Input<Buffer<uint8_t, 3>> scales{"scales"};
  Input<int> scale_type{"scale_type"};
  Input<Buffer<uint8_t, 2>> zeros{"zeros"};
  Input<bool> has_zeros{"has_zeros"};
  Input<int> rows_of_scale{"rows_of_scale", 1, 1, INT32_MAX};
  Input<int> depth_of_scale{"depth_of_scale", 1, 1, INT32_MAX};
  Input<int> first_row{"first_row"};
  Input<int> first_column{"first_column"}, column_step{"column_step", 1, 1, 2};
  Output<Buffer<uint32_t, 2>> words{"words"};
  Output<Buffer<uint8_t, 2>> bytes{"bytes"};

  void generate() {
    const StoredMatrix stored{source,        elements,       depth,    format,
                              scales,        scale_type,     zeros,    has_zeros,
                              rows_of_scale, depth_of_scale, first_row};
    PackRecords stages =
        pack_records(packing.layout(), stored, elements.dim(2).extent(), first_column, column_step);
    words = stages.words;
    bytes = stages.bytes;
    require_dense_rows(elements, scales, words, bytes);
    allow_any_strides(zeros);
    schedules::cuda::pack_records(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

class FindColumnFactors : public Generator<FindColumnFactors> {
 public:
  Input<Buffer<uint8_t, 2>> fp8_codes{"fp8_codes"};  // (code, row), with no codes for NVFP4
  Input<Buffer<uint16_t, 3>> scale{"scale"};
  Input<int> scale_type{"scale_type"};
  Output<Buffer<float, 1>> out{"out"};

  void generate() {
    ColumnFactors stages = column_factors(fp8_codes, fp8_codes.dim(0).extent(),
                                          any_floats(scale, scale_type, 1)(0, 0));
    out = stages.out;
    allow_any_strides(fp8_codes, scale, out);
    schedules::cuda::column_factors(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

class FindColumnGains : public Generator<FindColumnGains> {
 public:
  PackingParam packing{"packing"};
  Input<Buffer<uint32_t, 3>> records{"records"};
  Output<Buffer<uint16_t, 2>> out{"out"};  // (column of all slabs, expert)

  void generate() {
    ColumnGains stages = column_gains(packing, records, records.dim(1).extent());
    out = stages.out;
    require_dense_rows(records, out);
    schedules::cuda::column_gains(stages);
    schedules::cuda::finish(get_pipeline());
  }
};

}  // namespace
}  // namespace halmoe::generators

HALIDE_REGISTER_GENERATOR(halmoe::generators::Pack, pack_records)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FindColumnFactors, column_factors)
HALIDE_REGISTER_GENERATOR(halmoe::generators::FindColumnGains, column_gains)
