// Overlaps a tile's stores with the next tile's products. A multiprocessor takes about as long to
// send a tile out as to multiply two steps, and all of them reach their epilogues together. So the
// words wait in registers, and each of the next steps stores one vector.
#pragma once

#include "schedules/passes/gpu/wide_stores.h"

namespace halmoe::schedules::passes {

class DeferStores : public SelectWideStores {
 public:
  /// Of a thread's `total` stores of four words, the last `deferred` wait.
  DeferStores(int total, int deferred, InlinePtx& ptx)
      : SelectWideStores(ptx), next_(deferred - total), deferred_(deferred) {
    ptx.declare("waiting_word", 4 * deferred);
    ptx.declare("waiting_address", deferred, 64);
  }

 protected:
  using SelectWideStores::visit;

  ir::Stmt visit(const ir::For* loop) override {
    const bool is_steps = is_named(loop, kStepLoop);
    if (!is_steps && loop->for_type != ir::ForType::GPUThread) return SelectWideStores::visit(loop);
    ir::Stmt body = SelectWideStores::visit(loop).as<ir::For>()->body;
    std::vector<std::string> stores;
    std::string all;
    std::string none;
    for (int i = 0; i < deferred_; ++i) {
      all += stores.emplace_back(text_of("{.reg .pred p; setp.ne.b64 p,", address(i),
                                         ",0; @p st.global.v4.b32 [", address(i), "],", words(i),
                                         ";", cleared(i), "}"));
      none += cleared(i);
    }
    const Expr step = variable(loop->name);
    body = is_steps ? ir::Block::make(body, ir::IfThenElse::make(
                                                step < deferred_,
                                                ptx_.statement(switch_of("$0", stores), {step})))
                    : ir::Block::make({ptx_.statement(none), body, ptx_.statement(all)});
    const ir::Stmt whole = ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                                         loop->partition_policy, loop->device_api, body);
    return is_steps ? ir::Block::make(whole, ptx_.statement(all)) : whole;
  }

  std::string store_text(int length, int64_t offset,
                         const std::vector<std::string>& given) override {
    const int i = next_++;
    if (i < 0) return SelectWideStores::store_text(length, offset, given);
    require_of_step(i < deferred_ && length == 4, "a fixed number of whole vectors wait", i);
    std::string text = text_of("add.s64 ", address(i), ",$0,", offset, "; @!p ", cleared(i));
    for (int word = 0; word < length; ++word)
      text += text_of("mov.b32 waiting_word", 4 * i + word, ",", given[word], ";");
    return text;
  }

 private:
  /// It is 0 where nothing waits.
  static std::string address(int i) { return text_of("waiting_address", i); }
  static std::string cleared(int i) { return text_of("mov.b64 ", address(i), ",0;"); }
  static std::string words(int i) {
    std::vector<std::string> names(4);
    for (int word = 0; word < 4; ++word) names[word] = text_of("waiting_word", 4 * i + word);
    return vector_of(names);
  }

  int next_, deferred_;
};

}  // namespace halmoe::schedules::passes
