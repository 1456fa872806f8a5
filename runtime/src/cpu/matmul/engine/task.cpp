#include "runtime/src/cpu/matmul/engine/task.h"

#include <array>

#include "runtime/src/cpu/matmul/engine/transposed.h"

namespace halmoe::internal::cpu {
namespace {

/// An odd number of cache lines, which keeps a tile's rows out of each other's cache sets.
int64_t padded_row_bytes(int64_t bytes) {
  return (divide_up(bytes, kCacheLine) | 1) * kCacheLine;
}

/// Writes the bias, or zeros, into `row`, and returns it as the start of every row of `sums`.
Matrix first_start(const Executor& serial, const Operand& operand, Range columns, Matrix row,
                   int64_t rows) {
  alignas(kCacheLine) static constexpr std::array<double, kColumnGranule> kZeros{};
  row.columns = round_up(columns.size(), kColumnGranule);
  if (!operand.bias && row.columns <= kColumnGranule) {
    row = Matrix::dense(kZeros.data(), row.dtype, 1, row.columns);  // Spares a tiny call a kernel.
  } else {
    fill_with_zeros(serial, row.column_block({operand.bias ? columns.size() : 0, row.columns}));
  }
  if (operand.bias) {
    copy(serial, operand.bias->column_block(columns), row.column_block({0, columns.size()}));
  }
  row.rows = rows;
  row.row_stride = 0;
  return row;
}

/// Kernels write whole granules, and step over several rows in 32 bits.
bool can_hold_sums(const Matrix& out, DType sum_type) {
  return out.dtype == sum_type && out.columns % kColumnGranule == 0 && out.has_dense_rows() &&
         fits_kernel(2 * out.rows * out.row_stride);
}

/// Packs one weight tile at a time into `memory`, and multiplies by it while it is in cache.
void pack_and_multiply(const Executor& serial, const MatmulPath& path, const Piece& piece,
                       const WeightView& weights, std::byte* memory) {
  const Range all_depth{0, piece.x.columns};
  const Range all_columns{0, piece.sums.columns};
  const TileSize tile = path.packing->tile(weights, piece.x.rows, path.blocking);
  const auto source_after = [&](Range depth, Range columns) {
    if (columns.end == all_columns.end) {
      if (depth.end == all_depth.end) return piece.upcoming;
      depth = all_depth.from(depth.end, tile.depth);
      columns = {};
    }
    return weights.block(depth, all_columns.from(columns.end, tile.columns)).upcoming();
  };
  for (int64_t level = 0; level == 0 || level < all_depth.end; level += tile.depth) {
    const Range depth = all_depth.from(level, tile.depth);
    const Piece band{piece.x.column_block(depth), level == 0 ? piece.start : piece.sums, piece.sums,
                     piece.notes};
    for (int64_t first = 0; first < all_columns.end; first += tile.columns) {
      const Range columns = all_columns.from(first, tile.columns);
      const WeightView source = weights.block(depth, columns);
      const WeightView packed = path.packing->view(serial.features(), source, memory);
      path.packing->fill(serial, source, packed);
      Piece part = band.column_block(columns);
      part.upcoming = source_after(depth, columns);
      part.has_weights_in_cache = true;
      path.multiply(serial, part, packed);
    }
  }
}

/// The loops of one task: depth blocks, then strips of columns, then parts.
class TaskLoops {
 public:
  TaskLoops(const Executor& serial, const GroupedMatmul& matmul, const MatmulShape& shape,
            const Task& task, const TaskMemory& sizes, std::byte* memory)
      : serial_(serial),
        matmul_(matmul),
        task_(task),
        parts_(shape.parts),
        height_(task.rows.size()),
        operands_{matmul.operand(task.group, 0),
                  shape.parts > 1 ? matmul.operand(task.group, 1) : Operand()},
        paths_(choose_for_task(serial.features(), shape.choices,
                               std::span<const WeightView* const>(
                                   std::array{&operands_[0].weights, &operands_[1].weights})
                                   .first(parts_),
                               height_)),
        all_depth_{0, operands_[0].depth()},
        staged_{memory, paths_[0]->staged_type(shape.sum_type), height_},
        notes_(Matrix::dense(memory + sizes.staged_rows, DType::f32, height_, kRowNotes)),
        depth_step_(depth_step()),
        strip_(strip_columns(shape.sum_type)),
        panels_(notes_.data + sizes.row_notes + sizes.sums) {
    // Over one depth block a strip's sums are finished at once, so the next can have their memory.
    const int64_t width = round_up(is_one_pass() ? strip_ : task.columns.size(), kColumnGranule);
    const int bytes = size_of(shape.sum_type);
    sum_rows_ = {notes_.data + sizes.row_notes, shape.sum_type, parts_ * height_ + 1, width,
                 padded_row_bytes(width * bytes) / bytes};
    out_ = matmul.destination(task.group, task.rows, task.columns);
    if (out_ && !can_hold_sums(*out_, shape.sum_type)) out_.reset();
  }

  void run() {
    // With no depth there is still one pass, which writes the bias or zeros.
    for (int64_t level = 0; level == 0 || level < all_depth_.end; level += depth_step_) {
      const Range depth = all_depth_.from(level, depth_step_);
      staged_part_ = -1;
      for (int64_t first = task_.columns.begin; first < task_.columns.end; first += strip_) {
        run_strip(depth, task_.columns.from(first, strip_));
      }
    }
  }

 private:
  [[nodiscard]] bool is_in_place() const { return paths_[0]->packing == nullptr; }
  [[nodiscard]] bool has_long_rows() const {
    return paths_[0]->blocking.has_long_rows && paths_[parts_ - 1]->blocking.has_long_rows;
  }
  [[nodiscard]] bool is_one_pass() const { return all_depth_.end <= depth_step_; }

  [[nodiscard]] int64_t depth_step() const {
    int granule = 1;
    for (int part = 0; part < parts_; ++part) {
      granule = std::max({granule, paths_[part]->blocking.depth_granule,
                          operands_[part].weights.type().block_depth});
    }
    int64_t bytes = kDepthBlockBytes;
    if (has_long_rows()) {
      // A tile that is packed on the way has the whole depth of its piece, and must fit its budget.
      const bool packs = !is_in_place() && !(operands_[0].weights.is_packed() &&
                                             operands_[parts_ - 1].weights.is_packed());
      bytes = packs ? kCachedTileRowBytes : in_place_row_bytes(height_);
    }
    return even_piece(all_depth_.size(), bytes / size_of(staged_.dtype), granule);
  }

  [[nodiscard]] int64_t strip_columns(DType sum_type) const {
    const int64_t granule_bytes = parts_ * height_ * kColumnGranule * size_of(sum_type);
    const int64_t granules =
        std::max<int64_t>(task_sizes(*paths_[0]).strip_bytes / granule_bytes, 1);
    return even_piece(task_.columns.size(), granules * kColumnGranule, kColumnGranule);
  }

  [[nodiscard]] Matrix sums_of(int part, Range columns) const {
    const int64_t first = out_ || !is_one_pass() ? columns.begin - task_.columns.begin : 0;
    const Range within{first, first + columns.size()};
    if (out_) return out_->column_block(within);
    return sum_rows_.block({part * height_, (part + 1) * height_}, within);
  }

  /// The rows stay from one piece to the next, unless gate and up want them in different forms.
  void stage(int part, Range depth) {
    if (staged_part_ == part) return;
    const WeightType type = operands_[part].weights.type();
    if (staged_part_ >= 0 && paths_[staged_part_] == paths_[part] &&
        operands_[staged_part_].weights.type().encoding == type.encoding) {
      return;
    }
    const int bytes = size_of(staged_.dtype);
    staged_.columns = depth.size();
    staged_.row_stride =
        (has_long_rows() ? padded_row_bytes(depth.size() * bytes) : kStagedRowBytes) / bytes;
    matmul_.load(serial_, task_.group, task_.rows, depth, staged_);
    if (paths_[part]->stage != nullptr) paths_[part]->stage(serial_, type, staged_, notes_);
    staged_part_ = part;
  }

  /// The first weight tile of the piece after this one. With rows for one register tile or fewer,
  /// memory is busy all the time anyway, and fetching ahead gains nothing.
  [[nodiscard]] Upcoming upcoming_after(int part, Range depth, Range columns) const {
    const Registers registers = registers_of(serial_.features());
    if (!registers.prefetches || height_ <= registers.tile_rows() || is_in_place()) return {};
    if (++part == parts_) {
      part = 0;
      const bool ends_pass = columns.end == task_.columns.end;
      if (ends_pass) depth = all_depth_.from(depth.end, depth_step_);
      columns = task_.columns.from(ends_pass ? task_.columns.begin : columns.end, strip_);
    }
    if (depth.size() <= 0 || operands_[part].is_transposed) return {};
    const WeightView next = operands_[part].weights.block(depth, columns);
    const TileSize tile = next.is_packed()
                              ? TileSize{depth.size(), tile_columns(depth.size(), next.type().bytes,
                                                                    paths_[part]->blocking)}
                              : paths_[part]->packing->tile(next, height_, paths_[part]->blocking);
    return next
        .block({0, std::min(tile.depth, depth.size())}, {0, std::min(tile.columns, columns.size())})
        .upcoming();
  }

  void run_strip(Range depth, Range columns) {
    std::array<Matrix, kMaxParts> sums;
    for (int part = 0; part < parts_; ++part) {
      const Operand& operand = operands_[part];
      stage(part, depth);
      sums[part] = sums_of(part, columns);
      const Piece piece{.x = staged_,
                        .start = depth.begin > 0
                                     ? sums[part]
                                     : first_start(serial_, operand, columns,
                                                   sum_rows_.row(sum_rows_.rows - 1), height_),
                        .sums = sums[part],
                        .notes = notes_,
                        .upcoming = upcoming_after(part, depth, columns),
                        .starts_at_zero = depth.begin == 0 && !operand.bias};
      if (operand.is_transposed) {
        multiply_by_transpose(serial_, *paths_[part], piece, operand.weights, depth, columns,
                              panels_);
        continue;
      }
      const WeightView weights = operand.weights.block(depth, columns);
      if (is_in_place() || weights.is_packed()) {
        paths_[part]->multiply(serial_, piece, weights);
      } else {
        pack_and_multiply(serial_, *paths_[part], piece, weights, panels_);
      }
    }
    if (depth.end < all_depth_.end) return;
    for (int part = 0; part < parts_; ++part) {
      matmul_.add_terms(serial_, task_.group, part, task_.rows, columns, sums[part]);
    }
    if (!out_) {
      matmul_.store(serial_, task_.group, task_.rows, columns, std::span(sums).first(parts_));
    }
  }

  const Executor& serial_;
  const GroupedMatmul& matmul_;
  const Task& task_;
  int parts_;
  int64_t height_;
  std::array<Operand, kMaxParts> operands_;
  Paths paths_;
  Range all_depth_;
  Matrix staged_;
  Matrix notes_;
  int64_t depth_step_;
  int64_t strip_;
  std::byte* panels_;
  Matrix sum_rows_;            ///< Of each part in turn, and then one for the bias.
  std::optional<Matrix> out_;  ///< If the sums go straight to their destination.
  int staged_part_ = -1;
};

}  // namespace

TaskMemory memory_for_tasks(const MatmulShape& shape) {
  const Blocking blocking = task_sizes(*shape.choices[0].path);
  const int bytes = size_of(shape.sum_type);
  const int64_t rows = round_up(std::min(shape.rows, blocking.row_block), blocking.row_granule);
  const int64_t row_bytes = round_up(shape.columns, kColumnGranule) * bytes;
  const auto long_rows = [&](int64_t count) {
    return count * padded_row_bytes(std::min(shape.depth * bytes, in_place_row_bytes(count)));
  };
  const int64_t sum_rows = rows * shape.parts + 1;
  int64_t staged = std::max(
      {rows * kStagedRowBytes, long_rows(kInPlaceRows), long_rows(kInPlacePasses * kInPlaceRows)});
  if (blocking.has_long_rows) staged = std::max(staged, long_rows(rows));
  for (const Shortcut& shortcut : shape.choices[0].shortcuts) {
    if (shortcut.path->packing != nullptr && shortcut.path->blocking.has_long_rows)
      staged = std::max(staged, long_rows(std::min(rows, shortcut.most_rows)));
  }
  int64_t note_rows = 0;
  int64_t tile_bytes = kTileBudget;
  for (const Choice& choice : std::span(shape.choices).first(shape.parts)) {
    note_rows =
        std::max(note_rows, divide_up(staged, kStagedRowBytes) * choice.path->blocking.note_rows);
    tile_bytes = std::max(tile_bytes, choice.path->blocking.tile_bytes());
  }
  return {.staged_rows = staged,
          .row_notes = note_rows * kRowNotes * size_of(DType::f32),
          .sums = std::min(sum_rows * row_bytes, blocking.sum_bytes) + sum_rows * kCacheLine,
          .panels = std::max(
              std::min<int64_t>(
                  saturating_product(round_up(shape.depth, kPaddedDepthGranule), row_bytes),
                  tile_bytes),
              shape.widened_bytes)};
}

void run_task(const Executor& serial, const GroupedMatmul& matmul, const MatmulShape& shape,
              const Task& task, const TaskMemory& sizes, std::byte* memory) {
  TaskLoops(serial, matmul, shape, task, sizes, memory).run();
}

}  // namespace halmoe::internal::cpu
