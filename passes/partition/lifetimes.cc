#include "passes/partition/lifetimes.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/structure.h"

namespace baton {
namespace {

using Need = Lifetimes::Need;

void add_need(llvm::MapVector<mlir::Value, Need>& needs, mlir::Value value, const Need& need) {
  Need& known = needs.try_emplace(value, need).first->second;
  known = {.first = std::min(known.first, need.first),
           .last = std::max(known.last, need.last),
           .by_weight_phase = known.by_weight_phase || need.by_weight_phase};
}

mlir::Value owner_of(const Blocks& blocks, mlir::Value value) {
  while (is_alias(value.getDefiningOp())) {
    const mlir::Value base = blocks.source(value.getDefiningOp()->getOperand(0));
    if (!base) break;
    value = base;
  }
  return value;
}

}  // namespace

Lifetimes::Lifetimes(const Blocks& blocks) {
  // Backwards, so that all needs of a recomputed value are known before its operands are looked at.
  for (mlir::Operation& op : llvm::reverse(blocks.body())) {
    if (blocks.floats(&op)) continue;
    const int block = blocks.home(&op);
    const Phase phase = ir::phase_of(&op);
    const bool runs_late = phase != Phase::forward || llvm::any_of(op.getResults(), [&](mlir::Value result) {
                             return recomputed.contains(result);
                           });
    for (const mlir::Value operand : op.getOperands()) {
      const mlir::Value value = blocks.source(operand);
      if (!value) continue;
      mlir::Operation* maker = value.getDefiningOp();
      if (const Phase made_in = ir::phase_of(maker); made_in != Phase::forward) {
        if (made_in == Phase::backward && phase == Phase::weight) gradients.insert(owner_of(blocks, value));
        continue;
      }
      int& last = last_user[value];
      last = std::max(last, block);
      if (!runs_late) continue;
      const Need need{.first = block, .last = block, .by_weight_phase = phase == Phase::weight};
      if (maker->hasAttr(ir::kRecompute)) {
        add_need(recomputed, value, need);
      } else {
        add_need(saved, owner_of(blocks, value), need);
      }
    }
  }
}

std::vector<std::int64_t> crossing_bytes(const Blocks& blocks, const Lifetimes& lifetimes,
                                         std::int64_t samples) {
  std::vector<std::int64_t> bytes(blocks.count() + 1);
  for (const auto& [value, last] : lifetimes.last_user) {
    const int home = blocks.home(value.getDefiningOp());
    if (last <= home) continue;
    bytes[home + 1] += ir::type_of(value).bytes(samples);
    bytes[last + 1] -= ir::type_of(value).bytes(samples);
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

}  // namespace baton
