// Software prefetch for the memory that AMX's sums will be stored to. The next sums need the same
// registers, so a store that misses the cache stalls the products after it.
#pragma once

#include "schedules/passes/prefetch.h"

namespace halmoe::schedules::passes {

/// Runs after SelectAmx. The first steps over the depth each ask for one row of every such tile.
class FetchStoredTiles : public ir::IRMutator {
 protected:
  using IRMutator::visit;

  ir::Stmt visit(const ir::Block* block) override {
    const auto* sums = block->first.as<ir::ProducerConsumer>();
    if (sums == nullptr || !sums->is_producer) return IRMutator::visit(block);
    const ir::ScopedValue<TileStores> of_these_sums(stores_, {});
    block->rest.accept(&stores_);
    return ir::Block::make(mutate(block->first), block->rest);
  }

  ir::Stmt visit(const ir::For* loop) override {
    if (stores_.calls.empty()) return IRMutator::visit(loop);
    const Expr step = ir::Variable::make(Int(32), loop->name) - loop->min;
    std::vector<ir::Stmt> rows;
    for (const ir::Call* store : stores_.calls) {
      const Expr row = reinterpret<int64_t>(store->args[kTileBuffer]) + store->args[kTileOffset] +
                       step * store->args[kTileStride];
      rows.push_back(ir::Evaluate::make(prefetch(row, Cache::second)));
    }
    const ir::Stmt fetch =
        ir::IfThenElse::make(step < layouts::kAmxTileSide, ir::Block::make(rows));
    return ir::For::make(loop->name, loop->min, loop->extent, loop->for_type,
                         loop->partition_policy, loop->device_api,
                         ir::Block::make(fetch, loop->body));
  }

 private:
  struct TileStores : ir::IRVisitor {
    std::vector<const ir::Call*> calls;

   protected:
    using IRVisitor::visit;
    void visit(const ir::Call* call) override {
      if (call->name == "tile_store") calls.push_back(call);
    }
  };

  TileStores stores_;
};

}  // namespace halmoe::schedules::passes
