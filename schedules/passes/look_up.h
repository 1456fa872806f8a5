// Selects one byte shuffle for each vector of look-ups in a table of 16 bytes: vpshufb, or Arm's
// tbl. Any other use of the table stops the build.
#pragma once

#include "schedules/passes/intrinsics.h"

namespace halmoe::schedules::passes {

class SelectLookUp : public ir::IRMutator {
 public:
  /// The instruction, which must be declared too, takes a copy of the table in every 16 bytes.
  SelectLookUp(std::string table, const Intrinsic& shuffle)
      : table_(std::move(table)), intrinsic_(shuffle.name), bytes_(shuffle.result) {}

 protected:
  using IRMutator::visit;

  Expr visit(const ir::Load* load) override {
    if (load->name != table_) return IRMutator::visit(load);
    const bool is_table = load->image.defined() && load->image.size_in_bytes() == kEntries;
    _halide_user_assert(is_table && load->type == bytes_ && ir::is_const_one(load->predicate))
        << "cannot select a byte shuffle: each look-up must be a whole vector of bytes, from a "
        << "constant table of 16, but found\n"
        << Expr(load) << "\n";
    const Expr entries = ir::Load::make(UInt(8, kEntries), table_, ir::Ramp::make(0, 1, kEntries),
                                        load->image, {}, ir::const_true(kEntries), {});
    const std::vector<Expr> copies(bytes_.lanes() / kEntries, entries);
    return ir::Call::make(
        bytes_, intrinsic_,
        {ir::Shuffle::make_concat(copies), ir::simplify(cast(bytes_, mutate(load->index)))},
        ir::Call::Intrinsic);
  }

 private:
  static constexpr int kEntries = 16;

  std::string table_;
  std::string intrinsic_;
  Type bytes_;
};

}  // namespace halmoe::schedules::passes
