// The two forms in which a kernel takes quantised weights.
#pragma once

#include "generators/format_params.h"
#include "schedules/cpu/block_weights.h"

namespace halmoe::generators {

inline bool has_byte_codes(const layouts::Format& format) {
  return format.codes.book == layouts::Codebook::e4m3;
}

inline void require_code_plane(auto& codes, const layouts::Format& format, int width) {
  const int words = layouts::run_words(format);
  require_dense_rows(codes);
  codes.dim(0).set_extent(width).dim(1).set_extent(words).set_stride(width);
  codes.dim(2).set_stride(words * width);
}

inline void require_factor_plane(auto& factor, int width) {
  require_dense_rows(factor);
  factor.dim(0).set_extent(width).dim(1).set_stride(width);
}

/// The planes of layouts/block_panels.h, and how many steps a block has, as a power of two.
class PanelInputs {
 public:
  /// Call it from `configure`.
  void add(auto& generator, layouts::Encoding encoding) {
    encoding_ = encoding;
    const layouts::Format& format = layouts::format_of(encoding);
    const auto add_plane = [&](const std::string& name, Type type, int axes) {
      planes_.push_back(generator.template add_input<Buffer<>>(name, type, axes));
    };
    add_plane("weights", has_byte_codes(format) ? UInt(8) : UInt(32), 4);
    for (const layouts::Factor factor : layouts::kFactors)
      add_plane("factor_" + std::to_string(factor),
                algorithms::type_of(format.scales.numbers[factor]), 3);
    block_shift_ = generator.template add_input<int32_t>("block_shift");
  }

  [[nodiscard]] algorithms::BlockWeights weights(const Target& target) const {
    const int width = layouts::block_panel_width(schedules::cpu::registers_of(target));
    require_code_plane(*planes_[0], layouts::format_of(encoding_), width);
    algorithms::Factors factors;
    for (const layouts::Factor factor : layouts::kFactors) {
      require_factor_plane(*planes_[1 + factor], width);
      factors[factor] = *planes_[1 + factor];
    }
    return algorithms::BlockWeights(
        algorithms::Panels{encoding_, width, *planes_[0], factors, *block_shift_,
                           planes_[1 + layouts::kBlockScale]->dim(1).max()});
  }

  [[nodiscard]] std::vector<ImageParam> buffers() const {
    std::vector<ImageParam> all;
    std::ranges::transform(planes_, std::back_inserter(all),
                           [](auto* plane) -> ImageParam { return *plane; });
    return all;
  }

 private:
  layouts::Encoding encoding_{};
  std::vector<GeneratorInput<Buffer<>>*> planes_;
  GeneratorInput<int32_t>* block_shift_ = nullptr;
};

/// Blocks where a file holds them, as (byte, column), in whole panels of columns.
class StoredInputs {
 public:
  void add(auto& generator, layouts::Encoding encoding) {
    encoding_ = encoding;
    bytes_ = generator.template add_input<Buffer<uint8_t, 2>>("weights");
  }

  [[nodiscard]] algorithms::BlockWeights weights(const Target& target) const {
    require_dense_rows(*bytes_);
    const int lanes = schedules::cpu::registers_of(target).lanes(DType::f32);
    return algorithms::BlockWeights(algorithms::StoredColumns(encoding_, *bytes_, lanes));
  }

  [[nodiscard]] std::vector<ImageParam> buffers() const { return {*bytes_}; }

 private:
  layouts::Encoding encoding_{};
  GeneratorInput<Buffer<uint8_t, 2>>* bytes_ = nullptr;
};

}  // namespace halmoe::generators
