// Software prefetch for a kernel that reads many rows side by side, a little of each at a time.
// Memory delivers fastest in its own order, so later rows are asked for one after the other.
#pragma once

#include "schedules/passes/prefetch.h"

namespace halmoe::schedules::passes {

class FetchRows : public ir::IRMutator {
 public:
  /// `stage` is a Func that holds `elements` for each of the rows that are being read. Each time
  /// that it is allocated, `bytes` more for as many of the following rows(byte, row) come into L2.
  FetchRows(std::string stage, int elements, ImageParam rows, double bytes)
      : stage_(std::move(stage)), elements_(elements), rows_(std::move(rows)), bytes_(bytes) {}

  using IRMutator::mutate;

  /// Names the buffer's sizes outside all loops.
  ir::Stmt mutate(const ir::Stmt& body) override {
    if (std::exchange(is_within_, true)) return IRMutator::mutate(body);
    const auto of_axis = [&](const char* getter, int axis) {
      const Expr buffer = ir::Variable::make(type_of<halide_buffer_t*>(), rows_.name() + ".buffer");
      return cast<int64_t>(ir::Call::make(Int(32), getter, {buffer, axis}, ir::Call::Extern));
    };
    const Expr length = of_axis(ir::Call::buffer_get_extent, 0);
    ir::Stmt all = IRMutator::mutate(body);
    for (const auto& [name, value] :
         std::map<std::string, Expr>{{"length", length},
                                     {"gap", of_axis(ir::Call::buffer_get_stride, 1) - length},
                                     // In fixed point, which leaves the loops with no division.
                                     {"rows_per_byte", Expr(int64_t{1} << kBits) / length}}) {
      all = ir::LetStmt::make(kPrefix + name, value, all);
    }
    return all;
  }

 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const Expr within = ir::Variable::make(Int(32), loop->name) - loop->min;
    const ir::ScopedValue<Expr> step(step_, step_ * loop->extent + within);
    const ir::ScopedValue<int> in_this_loop(copies_, 0);
    const ir::Stmt fetching = IRMutator::visit(loop);
    return ir::substitute(kPrefix + std::string("copies"), Expr(int64_t{copies_}), fetching);
  }

  ir::Stmt visit(const ir::Allocate* stage) override {
    if (stage->name != stage_) return IRMutator::visit(stage);
    const int rows = stage->constant_allocation_size() / elements_;
    const int bytes = static_cast<int>(rows * bytes_);
    const Expr byte = (step_ * named("copies") + copies_++) * bytes + rows * named("length");
    const Expr first = reinterpret<int64_t>(ir::Variable::make(Handle(), rows_.name())) + byte +
                       ((byte * named("rows_per_byte")) >> kBits) * named("gap");
    std::vector<ir::Stmt> steps;
    for (int line = 0; line < bytes; line += kLine)
      steps.push_back(ir::Evaluate::make(prefetch(first + line, Cache::second)));
    steps.emplace_back(stage);
    return ir::Block::make(steps);
  }

 private:
  static Expr named(const std::string& name) { return ir::Variable::make(Int(64), kPrefix + name); }

  static constexpr const char* kPrefix = "fetched_rows.";
  static constexpr int kBits = 32;
  static constexpr int kLine = 64;

  std::string stage_;
  int elements_;
  ImageParam rows_;
  double bytes_;
  Expr step_{int64_t{0}};
  int copies_ = 0;  ///< Of the stage, in the body of an unrolled loop.
  bool is_within_ = false;
};

}  // namespace halmoe::schedules::passes
