#include "passes/tokens/sequence_parts.h"

#include <fmt/format.h>

#include "compiler/ir/custom_gradient.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "runtime/base/error/user_error.h"

namespace baton::tokens {
namespace {

/// All that a collective along the sequence depends on.
llvm::DenseSet<mlir::Operation*> before_collectives(mlir::Block& step) {
  llvm::DenseSet<mlir::Operation*> found;
  for (mlir::Operation& op : llvm::reverse(step)) {
    if (ir::is_over_context(&op)) found.insert(&op);
    if (!found.contains(&op)) continue;
    for (const mlir::Value operand : op.getOperands()) found.insert(operand.getDefiningOp());
  }
  return found;
}

}  // namespace

double multiplications_of_a_sample(mlir::Operation* op) {
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call || operators::of(call).matmuls == nullptr) return 0;
  const auto [count, m, n, k] = operators::of(call).matmuls(call, 1);
  return count * m * n * k;
}

void refuse_sequence_parts(mlir::Operation* op, std::string_view reason) {
  const bool has_chunks = ir::sequence_chunks_of(op) > 1;
  throw UserError(
      fmt::format("{} cannot cut the sequences: {} {}",
                  has_chunks ? "--sequence-chunks" : "--context-parallel", ir::describe(op), reason),
      has_chunks ? "chunks need a causal model; pass --context-parallel or --microbatches instead"
                 : "spread the model with --stages, --replicas or --tensor-parallel instead");
}

std::vector<std::string> check_sequence_parts(mlir::Block& step, const Liveness& liveness) {
  constexpr double kLeastShare = 0.5;
  constexpr double kNegligible = 0.01;
  double all = 0;
  double repeated = 0;
  mlir::Operation* heaviest = nullptr;
  for (mlir::Operation& op : step) {
    if (mlir::isa<ir::BatchNormOp>(op)) refuse_sequence_parts(&op, "takes statistics of all tokens");
    const double work = ir::only_predicts(&op) ? 0 : multiplications_of_a_sample(&op);
    all += work;
    const auto* plan = liveness.packed.find(&op);
    if (work == 0 || (plan != liveness.packed.end() && !plan->second.is_scan)) continue;
    repeated += work;
    if (heaviest == nullptr || work > multiplications_of_a_sample(heaviest)) heaviest = &op;
  }
  const bool falls_short = liveness.packed.empty() || repeated > (1 - kLeastShare) * all;
  if (mlir::Operation* module = step.getParentOp()->getParentOp();
      falls_short && module->hasAttr(ir::kFixedBatch) && module->hasAttr(ir::kCoupled)) {
    throw UserError("cannot cut the sequences, since the model takes its batch at one fixed size",
                    "export it with a dynamic batch axis, from two samples; from Python, give padded rows or "
                    "position_ids in place of cu_seq_lens");
  }
  if (falls_short) {
    refuse_sequence_parts(heaviest != nullptr ? heaviest : step.getTerminator()->getPrevNode(),
                          "mixes the tokens, or has none, and such operations are most of the model");
  }
  if (repeated <= kNegligible * all) return {};
  return {fmt::format("each part of a sequence repeats {:.0f} % of the FLOPs on all tokens, as in {}",
                      100 * repeated / all, ir::describe(heaviest))};
}

void count_loss_once(mlir::ModuleOp module,
                     const llvm::MapVector<mlir::Value, mlir::Operation*>& incomplete) {
  mlir::Block& step = ir::step_function(module).front();
  const llvm::DenseSet<mlir::Operation*> early = before_collectives(step);
  const auto is_early = [&](mlir::Operation* op) { return early.contains(op); };
  for (const auto& [value, user] : incomplete) {
    if (ir::sequence_chunks_of(module) > 1 && llvm::any_of(value.getUsers(), is_early))
      refuse_sequence_parts(user, "needs the later tokens, or is not known to be causal");
  }
  const llvm::DenseSet<mlir::Value> differentiable = ir::differentiable_values(module);
  llvm::DenseMap<mlir::Value, mlir::Value> entered;
  for (mlir::Operation* op : llvm::to_vector(llvm::make_pointer_range(step))) {
    // Each part has only a term of the gradient there.
    if (is_early(op) && ir::CustomGradient::of(op)) refuse_sequence_parts(op, "has a backward of its own");
    if (is_early(op) || ir::only_predicts(op)) continue;
    for (mlir::OpOperand& use : op->getOpOperands()) {
      mlir::Operation* maker = use.get().getDefiningOp();
      if (!differentiable.contains(use.get()) || !(is_early(maker) || mlir::isa<ir::ReadOp>(maker))) continue;
      mlir::Value& known = entered[use.get()];
      mlir::OpBuilder builder(op);
      if (!known)
        known = ir::build_over_context(builder, op->getLoc(), "enter", use.get(), use.get().getType(), 0);
      use.set(known);
    }
  }
}

}  // namespace baton::tokens
