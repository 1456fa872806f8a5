// Runs after SelectAmx on a target without AMX, so that tests can run the same instructions. Each
// register becomes memory, and each instruction a call to tests/emulation/tiles.cpp.
#pragma once

#include "schedules/passes/amx.h"

namespace halmoe::schedules::passes {

class EmulateAmx : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Allocate* allocate) override {
    if (allocate->memory_type != MemoryType::AMXTile) return IRMutator::visit(allocate);
    return ir::Allocate::make(allocate->name, allocate->type.element_of(), MemoryType::Stack,
                              {allocate->type.lanes()}, ir::const_true(), mutate(allocate->body));
  }

  ir::Stmt visit(const ir::Store* store) override {
    const Expr target = ir::Variable::make(Handle(), store->name);
    if (const ir::Call* load = tile_load_in(store)) return ir::Evaluate::make(move(load, target));
    const auto* call = store->value.as<ir::Call>();
    if (!call || call->name != "tile_matmul") return IRMutator::visit(store);
    return ir::Evaluate::make(emulate(call, {target, memory_of(call->args[3]),
                                             memory_of(call->args[4]), memory_of(call->args[5])}));
  }

  Expr visit(const ir::Call* call) override {
    if (call->name != "tile_store") return IRMutator::visit(call);
    return move(call, memory_of(call->args[kTileStored]));
  }

 private:
  static Expr memory_of(const Expr& tile) {
    return ir::Variable::make(Handle(), tile.as<ir::Load>()->name);
  }

  static Expr move(const ir::Call* call, const Expr& tile) {
    return emulate(
        call, {tile, call->args[kTileBuffer], call->args[kTileOffset], call->args[kTileStride]});
  }

  static Expr emulate(const ir::Call* call, const std::vector<Expr>& arguments) {
    return ir::Call::make(Int(32), "halmoe_emulated_" + call->name, arguments, ir::Call::Extern);
  }
};

}  // namespace halmoe::schedules::passes
