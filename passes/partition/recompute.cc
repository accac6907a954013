#include "passes/partition/recompute.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "passes/partition/lifetimes.h"

namespace baton {
namespace {

/// A kept value, and the operations that would make it again from other kept values.
struct Candidate {
  llvm::SetVector<mlir::Operation*> ops;
  double bytes = 0;
  double seconds = 0;
};

void mark(mlir::Operation* op) { op->setAttr(ir::kRecompute, mlir::UnitAttr::get(op->getContext())); }

/// Divides the blocks into runs. All checkpoints and one whole run are held at once, which is least where a
/// run is the geometric mean of a checkpoint and of everything.
std::vector<int> run_starts(const std::vector<double>& saved, const std::vector<std::int64_t>& crossing) {
  std::vector<double> before(saved.size() + 1);
  std::partial_sum(saved.begin(), saved.end(), before.begin() + 1);
  std::vector<std::int64_t> sorted = crossing;
  std::ranges::sort(sorted);
  const double run_bytes = std::sqrt(before.back() * static_cast<double>(sorted[sorted.size() / 4]));
  const auto block_reaching = [&](double bytes) {
    return std::ranges::lower_bound(before, bytes) - before.begin();
  };
  std::vector<int> starts;
  for (std::int64_t start = 0; before[start] + run_bytes < before.back();) {
    const auto first = std::max(start + 1, block_reaching(before[start] + (run_bytes / 2)));
    const auto end = std::min(std::ssize(saved), block_reaching(before[start] + (run_bytes * 3 / 2)) + 1);
    if (first >= end) break;
    start = std::min_element(crossing.begin() + first, crossing.begin() + end) - crossing.begin();
    starts.push_back(static_cast<int>(start));
  }
  return starts;
}

/// The operations with a result that a later run uses.
llvm::DenseSet<mlir::Operation*> find_checkpoints(const Blocks& blocks, const Lifetimes& lifetimes,
                                                  const std::vector<int>& starts) {
  llvm::DenseSet<mlir::Operation*> checkpoints;
  for (const auto& [value, last] : lifetimes.last_user) {
    mlir::Operation* op = value.getDefiningOp();
    const auto next = std::ranges::upper_bound(starts, blocks.home(op));
    if (next == starts.end() || *next > last) continue;
    while (is_alias(op) && blocks.source(op->getOperand(0)))
      op = blocks.source(op->getOperand(0)).getDefiningOp();
    checkpoints.insert(op);
  }
  return checkpoints;
}

/// Rounding could make a router choose otherwise the second time, and then nothing that was kept would fit.
void keep_choices(const Blocks& blocks, mlir::Operation* op, llvm::DenseSet<mlir::Operation*>& checkpoints) {
  checkpoints.insert(op);
  for (const mlir::Value operand : op->getOperands()) {
    const mlir::Value value = blocks.source(operand);
    if (value && !is_floating(ir::type_of(value).dtype))
      keep_choices(blocks, value.getDefiningOp(), checkpoints);
  }
}

std::vector<Candidate> find_candidates(const Blocks& blocks, const CostModel& costs, std::int64_t samples) {
  const Lifetimes lifetimes(blocks);
  std::vector<double> saved(blocks.count());
  for (const auto& [value, need] : lifetimes.saved) {
    mlir::Operation* op = value.getDefiningOp();
    if (computes(op)) saved[blocks.home(op)] += static_cast<double>(ir::type_of(value).bytes(samples));
  }
  auto checkpoints =
      find_checkpoints(blocks, lifetimes, run_starts(saved, crossing_bytes(blocks, lifetimes, samples)));
  for (const ir::Mixture& mixture : ir::mixtures_in(blocks.body()))
    keep_choices(blocks, mixture.route, checkpoints);
  const std::vector<PhaseSeconds> seconds = block_seconds(blocks, costs, samples);
  std::vector<Candidate> candidates;
  for (int block = 0; block < blocks.count(); ++block) {
    if (saved[block] == 0 || checkpoints.contains(blocks.anchor(block))) continue;
    Candidate& candidate = candidates.emplace_back();
    candidate.bytes = saved[block];
    candidate.ops.insert(blocks.anchor(block));
    for (std::size_t next = 0; next < candidate.ops.size(); ++next) {
      mlir::Operation* op = candidate.ops[next];
      candidate.seconds += seconds[blocks.home(op)].forward;
      for (const mlir::Value operand : op->getOperands()) {
        const mlir::Value value = blocks.source(operand);
        if (!value || lifetimes.saved.contains(value) || checkpoints.contains(value.getDefiningOp()))
          continue;
        if (computes(value.getDefiningOp())) candidate.ops.insert(value.getDefiningOp());
      }
    }
  }
  return candidates;
}

}  // namespace

void mark_recomputation(const Blocks& blocks, const CostModel& costs, std::int64_t samples, double share) {
  for (int block = 0; block < blocks.count(); ++block) {
    mlir::Operation* op = blocks.anchor(block);
    op->removeAttr(ir::kRecompute);
    // A kept slice would keep all of its base.
    if ((share > 0 && is_alias(op)) || op->hasAttr(ir::kRematerialized)) mark(op);
  }
  if (share <= 0) return;
  std::vector<Candidate> candidates = find_candidates(blocks, costs, samples);
  std::ranges::stable_sort(candidates, {}, [](const Candidate& each) { return each.seconds / each.bytes; });
  double wanted = 0;
  for (const Candidate& candidate : candidates) wanted += share * candidate.bytes;
  for (const Candidate& candidate : candidates) {
    if (wanted <= 0) break;
    for (mlir::Operation* op : candidate.ops) mark(op);
    wanted -= candidate.bytes;
  }
}

}  // namespace baton
