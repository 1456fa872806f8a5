// The device's packer and its two decoders, run on the host against the CPU's dequantiser.

#include <gtest/gtest.h>

#include <random>

#include "generators/algorithms/records/gains.h"
#include "generators/algorithms/records/pack.h"
#include "generators/algorithms/records/pair_decoder.h"
#include "layouts/record_grids.h"

namespace halmoe::algorithms::records {
namespace {

constexpr int kRows = 40;
constexpr int kDepth = 512;
constexpr int kSlabs = 3;

Target strict_host() {
  return get_host_target().with_feature(Target::StrictFloat);
}

template <class T>
Buffer<T> run(const Func& stage, const std::vector<int>& extents) {
  Buffer<T> out(extents);
  out.fill(0);
  Pipeline(stage).realize(out, strict_host());
  return out;
}

/// Random weights of one packing, packed into the odd columns.
class Records : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    is_blocks ? make_blocks() : make_planes();
    const Var i("i");
    const Var j("j");
    const Var k("k");
    const Func flat = lambda(i, bytes(clamp(i, 0, bytes.width() - 1)));
    const int row_bytes = bytes.width() / kRows;
    const int groups = kDepth / group;
    const StoredMatrix stored{
        .source = is_blocks ? Source::blocks : Source::apart,
        .elements = lambda(i, j, k, flat(k * row_bytes + j)),
        .depth = kDepth,
        .format = static_cast<int>(encoding),
        .scales = lambda(
            i, j, k,
            BoundaryConditions::repeat_edge(scales)((k * groups + j) * size_of(scale_type) + i)),
        .scale_type = static_cast<int>(scale_type),
        .zeros = lambda(j, k, BoundaryConditions::repeat_edge(zeros)(k * groups + j)),
        .has_zeros = Internal::const_true(),
        .rows_of_scale = 1,
        .depth_of_scale = group,
        .first_row = 0};
    const PackRecords pack = pack_records(layout, stored, kRows, 1, 2);
    words = run<uint32_t>(pack.words, {kSlabs * layout.words(), kDepth / kRecordDepth});
    Buffer<uint8_t> as_bytes(reinterpret_cast<uint8_t*>(words.data()), 4 * words.width(),
                             words.height());
    Pipeline(pack.bytes).realize(as_bytes, strict_host());
  }

  [[nodiscard]] Func records() const {
    const Var word("word");
    const Var step("step");
    return lambda(word, step, Var("slot"), BoundaryConditions::repeat_edge(words)(word, step));
  }

  [[nodiscard]] Func grid() const {
    const std::span<const uint32_t> entries = grid_of(packing);
    if (entries.empty()) return {};
    Buffer<uint32_t> table(static_cast<int>(entries.size()));
    std::ranges::copy(entries, table.data());
    return lambda(_, table(_));
  }

  [[nodiscard]] Record record() const {
    return record_at(packing, records(), column / kRecordColumns, depth / kRecordDepth, 0, grid());
  }

  /// Whether a row's scales are far outside float16's range.
  [[nodiscard]] bool is_extreme(int r) const {
    return (scale_type == DType::f32 || scale_type == DType::bf16) && r % 4 < 2;
  }

  const Packing packing = static_cast<Packing>(GetParam());
  const RecordLayout& layout = layout_of(packing);
  const Encoding encoding = layout.encoding.value_or(Encoding{});
  const bool is_blocks = packing < Packing::nvfp4;
  const int group = layout.has_groups() ? layout.scales.group_values : kRecordDepth;
  const Var depth{"depth"}, row{"row"};
  const Expr column = 2 * row + 1;
  const Expr in_slab = column % kRecordColumns;
  const LanePlace at = place_of(order_of(layout), depth);
  Buffer<float> expected;  // (depth, row)
  Buffer<uint32_t> words;

 private:
  Buffer<uint8_t> random_bytes(int count) {
    Buffer<uint8_t> made(count);
    made.for_each_value([&](uint8_t& byte) { byte = static_cast<uint8_t>(random()); });
    return made;
  }

  /// Blocks are drawn until their weights are of a size that float16 holds well.
  void make_blocks() {
    const Format& format = format_of(encoding);
    const int wanted = kRows * kDepth / format.block_values;
    const int drawn = 200 * wanted;
    const Buffer<uint8_t> all = random_bytes(drawn * format.block_bytes + 32);
    Dequantize exact = dequantize(encoding, lambda(_, all(clamp(_0, 0, all.width() - 1))));
    // As in its schedule. Halide cannot bound an index into the grid that is inlined.
    if (exact.entries.defined()) exact.entries.compute_root();
    const int values = format.scales.group_values;
    const Buffer<float> weights = run<float>(
        exact.out, {4, values / 4, kStepValues / values, format.block_values / kStepValues, drawn});
    bytes = Buffer<uint8_t>(wanted * format.block_bytes);
    expected = Buffer<float>(kDepth, kRows);
    int kept = 0;
    for (int block = 0; block < drawn && kept < wanted; ++block) {
      const std::span own(weights.data() + block * format.block_values, format.block_values);
      const auto is_below = [&](float bound) {
        return std::ranges::all_of(own, [&](float weight) { return std::abs(weight) < bound; });
      };
      if (!is_below(1000) || is_below(0.1f)) continue;
      std::ranges::copy(own, expected.data() + kept * format.block_values);
      std::copy_n(&all(block * format.block_bytes), format.block_bytes,
                  &bytes(kept++ * format.block_bytes));
    }
    ASSERT_EQ(kept, wanted);
  }

  void make_planes() {
    const Number number =
        layout.scales.numbers[layout.has_groups() ? layouts::kGroupScale : layouts::kBlockScale];
    scale_type = DType::u8;
    if (number == Number::f32) scale_type = DType::f32;
    if (number == Number::f16) scale_type = DType::f16;
    if (number == Number::bf16) scale_type = DType::bf16;
    const int count = kRows * kDepth / group;
    bytes = random_bytes(kRows * kDepth * layout.codes.bits / 8);
    if (encoding == Encoding::fp8)
      bytes.for_each_value([](uint8_t& code) { code -= (code & 0x7f) == 0x7f ? 1 : 0; });
    zeros = random_bytes(count);
    if (encoding == Encoding::int4) zeros.for_each_value([](uint8_t& zero) { zero %= 17; });
    if (!layout.scales.has_zero_points) zeros.fill(8);
    // The top byte keeps each scale positive, and near 1, 2^112 or 2^-100.
    const int size = size_of(scale_type);
    scales = random_bytes(count * size);
    for (int i = size - 1; i < count * size; i += size) {
      const int r = i / size * group / kDepth;
      scales(i) = 0x3c + scales(i) % 4;
      if (is_extreme(r)) scales(i) += r % 2 == 0 ? 56 : -50;
    }
    const Var i("i");
    Expr scale = cast<uint32_t>(0);
    for (int byte = 0; byte < size; ++byte)
      scale = scale | (cast<uint32_t>(scales(i * size + byte)) << (8 * byte));
    scale = size == 4 ? reinterpret<float>(scale) : cast(UInt(8 * size), scale);
    const DequantizeApart exact =
        dequantize_apart(static_cast<QuantFormat>(encoding), scale_type, lambda(i, bytes(i)),
                         lambda(i, scale), lambda(i, zeros(i)), 1.0f, 0, group);
    const Buffer<float> weights = run<float>(exact.out, {group, count});
    expected = Buffer<float>(kDepth, kRows);
    std::copy_n(weights.data(), kDepth * kRows, expected.data());
  }

  std::mt19937 random{7};
  DType scale_type = DType::u8;
  Buffer<uint8_t> bytes, scales = random_bytes(1), zeros = random_bytes(1);
};

INSTANTIATE_TEST_SUITE_P(, Records, testing::Range(0, static_cast<int>(Packing::f16)),
                         [](const auto& info) {
                           return std::string(kRecordLayouts.at(info.param).name);
                         });

TEST_P(Records, HoldEveryWeightExactly) {
  const Expr weight = record().weight(in_slab, at, record().factors(in_slab, at));
  const Buffer<float> actual = run<float>(lambda(depth, row, weight), {kDepth, kRows});
  expected.for_each_element(
      [&](int d, int r) { ASSERT_EQ(actual(d, r), expected(d, r)) << d << ", " << r; });
}

TEST_P(Records, DecodeInPairsWithinTheirRoundings) {
  for (const DType type : {DType::bf16, DType::f16}) {
    const PairArithmetic pairs(type, /*is_named=*/false);
    const PairDecoder decoder(layout, pairs);
    const Factors exact = decoder.adapted(record().factors(in_slab, at));
    Factors rounded{pairs.round(exact.scale, exact.scale), pairs.round(exact.offset, exact.offset)};
    Expr shortfall = 1.0f;
    if (decoder.takes_gains()) {
      const ColumnGains found = column_gains(packing, records(), kDepth / kRecordDepth);
      const Expr gain = run<uint16_t>(found.out, {kSlabs * kRecordColumns, 1})(column, 0);
      rounded.scale = pairs.multiply(rounded.scale, cast<uint32_t>(gain));
      shortfall = decoder.shortfall(gain);
    }
    const auto word = [&](const Expr& index) -> Expr {
      const Expr first = column / kRecordColumns * layout.words();
      return records()(first + code_word(in_slab, at.place, index), depth / kRecordDepth, 0);
    };
    const auto string = [&] { return record().string(in_slab, at.place); };
    const auto ranks = [&](const Expr& entry) { return string().ranks(grid(), entry); };
    const Expr pair = layout.codes.has_grid()
                          ? decoder.decode_entries(ranks, string().flags(), at.pair, rounded, 0)
                          : decoder.decode(word, at.pair, rounded, 0);
    const Expr weight = widen(type, half_of(pair, at.half)) * decoder.least_shortfall() * shortfall;
    const Buffer<float> actual = run<float>(lambda(depth, row, weight), {kDepth, kRows});
    // The scale, the offset and the weight are each rounded once.
    const float rounding = std::ldexp(1.0f, -pairs.mantissa_bits() - 1);
    const float subnormal = type == DType::f16 ? 1e-7f : 0;
    const bool is_offset = layout.scales.has_offset() && !layout.scales.has_zero_points;
    expected.for_each_element([&](int d, int r) {
      if (type == DType::f16 && is_extreme(r)) return;
      float size = std::abs(expected(d, r));
      for (int other = d / group * group; is_offset && other < (d / group + 1) * group; ++other)
        size = std::max(size, 2 * std::abs(expected(other, r)));
      ASSERT_NEAR(actual(d, r), expected(d, r), 2.01f * rounding * size + subnormal)
          << d << ", " << r;
    });
  }
}

TEST(RecordLayouts, KeepCodebooksNearTheSizeOfTheirBlocks) {
  for (const RecordLayout& layout : kRecordLayouts) {
    if (!layout.codes.has_grid()) continue;
    const Format& format = format_of(layout.encoding.value_or(Encoding{}));
    EXPECT_LT(4.0 * layout.words() / (kRecordColumns * kRecordDepth),
              1.1 * format.block_bytes / format.block_values)
        << layout.name;
  }
}

TEST(ReorderedDepths, MeetTheWeightsThatTensorCoresTake) {
  const Var word("word");
  const Var row("row");
  const Buffer<int> reordered =
      run<int>(reorder_depths(lambda(word, row, 2 * word)), {kDepth / 2, 1});
  const LanePlace at = place_of(DepthOrder::by_lane, 2 * word);
  const Buffer<int> taken = run<int>(
      lambda(word, 2 * word / kRecordDepth * kRecordDepth + depth_of(DepthOrder::by_pair, at)),
      {kDepth / 2});
  taken.for_each_element([&](int pair) { ASSERT_EQ(reordered(taken(pair) / 2, 0), 2 * pair); });
}

}  // namespace
}  // namespace halmoe::algorithms::records
