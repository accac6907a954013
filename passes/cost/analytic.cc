#include "passes/cost/analytic.h"

#include <algorithm>

#include "compiler/ir/mesh.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

operators::Matmuls matmuls_of(ir::OperatorCall op, std::int64_t samples) {
  const auto rule = operators::of(op).matmuls;
  return rule != nullptr ? rule(op, samples) : operators::Matmuls();
}

double bytes_of(mlir::ValueRange values, std::int64_t samples) {
  double bytes = 0;
  for (const mlir::Value value : values) {
    if (ir::is_tensor(value)) bytes += static_cast<double>(ir::type_of(value).bytes(Extent::usual(samples)));
  }
  return bytes;
}

double passes_of(ir::OperatorCall op) {
  return operators::named(op.family().split("_backward").first).passes;
}

double moved_bytes(ir::OperatorCall op, std::int64_t samples) {
  const double written = bytes_of(op.getResults(), samples);
  const double read =
      operators::of(op).has(operators::kPicks) ? written : bytes_of(op.getOperands(), samples);
  return (written + read) * passes_of(op);
}

double peak_of(ir::OperatorCall call, const DeviceDescription& device) {
  if (mlir::isa<ir::LinearCrossEntropyBackwardOp>(call))
    return device.peak_for(ir::type_of(call.operand("hidden")).dtype);
  return call.getNumOperands() == 0 ? device.flops_per_second
                                    : device.peak_for(ir::type_of(call.getOperand(0)).dtype);
}

std::int64_t whole_bytes(ir::CollectiveOp collective, std::int64_t samples) {
  return std::max(ir::type_of(collective.getInput()).bytes(Extent::usual(samples)),
                  ir::type_of(collective).bytes(Extent::usual(samples)));
}

}  // namespace

double seconds_at_peak(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device) {
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call || ir::is_only_predicted(op)) return 0;
  auto [count, m, n, k] = matmuls_of(call, samples);
  // These backward passes make their scores again, which is no progress.
  if (operators::of(call).matmuls == operators::matmuls::attention_backward) count *= 4.0 / 5;
  if (mlir::isa<ir::LinearCrossEntropyBackwardOp>(call)) count /= 2;
  return 2 * count * m * n * k / peak_of(call, device);
}

double exchange_seconds(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device) {
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op);
      collective && collective.getKind() != "part" && !ir::is_only_predicted(op)) {
    const int tensor_parallel = ir::tensor_parallel_of(op);
    const int members = ir::is_over_context(op) ? ir::context_parallel_of(op) : tensor_parallel;
    if (members == 1) return 0;
    const Link ring = device.ring_among(members, ir::is_over_context(op) ? tensor_parallel : 1);
    return (collective.getKind() == "all_reduce" ? 2 : 1) *
           (ring.seconds + ring.ring_seconds(whole_bytes(collective, samples), members));
  }
  if (!ir::is_routing(op) || ir::expert_parallel_of(op) == 1) return 0;
  // A route sends only counts.
  const mlir::Value routed = mlir::isa<ir::CombineOp>(op) ? op->getOperand(0) : op->getResult(0);
  const auto bytes = static_cast<std::int64_t>(op->getNumResults() == 1 ? bytes_of(routed, samples) : 0);
  return device.all_to_all_seconds(bytes, ir::expert_parallel_of(op), ir::tensor_parallel_of(op)) +
         (2 * static_cast<double>(bytes) / device.bytes_per_second);
}

double analytic_seconds(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device) {
  if (ir::is_only_predicted(op)) return 0;
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op))
    return device.operation_seconds +
           (static_cast<double>(whole_bytes(collective, samples)) / device.bytes_per_second);
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (!call) {
    if (!mlir::isa<ir::RandomOp, ir::AccumulateOp, ir::WriteOp>(op)) return 0;
    const double bytes = bytes_of(op->getOperands(), samples) + (4 * bytes_of(op->getResults(), samples));
    return device.operation_seconds + (bytes / device.bytes_per_second);
  }
  constexpr double kShareOfAView = 0.25;
  if (ir::is_view(op)) return kShareOfAView * device.operation_seconds;
  const auto [count, m, n, k] = matmuls_of(call, samples);
  const double half = device.half_rate_side;
  const double padded_flops = 2 * count * (m + half) * (n + half) * (k + half);
  // Each expert's matmul is a call of its own.
  const double calls = operators::of(call).matmuls != nullptr && call.operand("loads") ? count : 1;
  return (calls * device.operation_seconds) +
         std::max(padded_flops / (device.sustained_share * peak_of(call, device)),
                  moved_bytes(call, samples) / device.bytes_per_second);
}

double fused_seconds(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device) {
  const mlir::Attribute chain = op->getAttr(ir::kChain);
  const double alone = analytic_seconds(op, samples, device);
  if (!chain) return alone;
  const auto is_outside = [&](mlir::Operation* other) {
    return other == nullptr || other->getAttr(ir::kChain) != chain;
  };
  const bool is_written = llvm::any_of(op->getUsers(), is_outside);
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  // Only what enters or leaves the chain goes through memory. A slow formula still takes its further passes.
  double bytes = bytes_of(op->getResults(), samples) * ((call ? passes_of(call) : 2) - (is_written ? 0 : 1));
  for (const mlir::Value operand : op->getOperands())
    bytes += is_outside(operand.getDefiningOp()) ? bytes_of(operand, samples) : 0;
  return std::min(alone, (is_written ? device.operation_seconds : 0) + (bytes / device.bytes_per_second));
}

}  // namespace baton
