#include "passes/cost/analytic.h"

#include <algorithm>

#include "compiler/ir/mesh.h"
#include "compiler/operators/table.h"

namespace baton {
namespace {

operators::Multiplies multiplies_of(ir::AtenOp op, std::int64_t rows) {
  const auto rule = operators::of(op).multiplies;
  return rule != nullptr ? rule(op, rows) : operators::Multiplies();
}

double bytes_of(mlir::ValueRange values, std::int64_t rows) {
  double bytes = 0;
  for (const mlir::Value value : values) {
    if (ir::is_tensor(value)) bytes += static_cast<double>(ir::type_of(value).bytes(Extent::usual(rows)));
  }
  return bytes;
}

double moved_bytes(ir::AtenOp op, std::int64_t rows) {
  const double written = bytes_of(op.getResults(), rows);
  const double read = operators::of(op).has(operators::kPicks) ? written : bytes_of(op.getOperands(), rows);
  return (written + read) * operators::named(op.family().split("_backward").first).passes;
}

double peak_of(ir::AtenOp call, const DeviceDescription& device) {
  if (call.family() == "baton::head_loss_backward")
    return device.peak_for(ir::type_of(call.operand("hidden")).dtype);
  return call.getNumOperands() == 0 ? device.flops_per_second
                                    : device.peak_for(ir::type_of(call.getOperand(0)).dtype);
}

double collective_seconds(ir::CollectiveOp collective, std::int64_t rows, const DeviceDescription& device) {
  const std::int64_t bytes = std::max(ir::type_of(collective.getInput()).bytes(Extent::usual(rows)),
                                      ir::type_of(collective).bytes(Extent::usual(rows)));
  const double copying = device.operation_seconds + (static_cast<double>(bytes) / device.bytes_per_second);
  if (collective.getKind() == "part") return copying;
  const int parts = ir::parts_of(collective);
  const Link& link = device.devices_per_node.value_or(parts) % parts == 0 ? device.link : device.network;
  return copying + ((collective.getKind() == "all_reduce" ? 2 : 1) * link.ring_seconds(bytes, parts));
}

}  // namespace

double seconds_at_peak(mlir::Operation* op, std::int64_t rows, const DeviceDescription& device) {
  auto call = mlir::dyn_cast<ir::AtenOp>(op);
  if (!call || ir::is_only_predicted(op)) return 0;
  auto [count, m, n, k] = multiplies_of(call, rows);
  // These backward passes make their scores again, which is no progress.
  if (call.family().ends_with("attention_backward")) count *= 4.0 / 5;
  if (call.family() == "baton::head_loss_backward") count /= 2;
  return 2 * count * m * n * k / peak_of(call, device);
}

double analytic_seconds(mlir::Operation* op, std::int64_t rows, const DeviceDescription& device) {
  if (ir::is_only_predicted(op)) return 0;
  if (auto collective = mlir::dyn_cast<ir::CollectiveOp>(op))
    return collective_seconds(collective, rows, device);
  auto call = mlir::dyn_cast<ir::AtenOp>(op);
  if (!call) {
    if (!mlir::isa<ir::RandomOp, ir::AccumulateOp, ir::WriteOp>(op)) return 0;
    const double bytes = bytes_of(op->getOperands(), rows) + (4 * bytes_of(op->getResults(), rows));
    return device.operation_seconds + (bytes / device.bytes_per_second);
  }
  constexpr double kShareOfAView = 0.25;
  if (ir::is_view(op)) return kShareOfAView * device.operation_seconds;
  const auto [count, m, n, k] = multiplies_of(call, rows);
  const double half = device.half_rate_side;
  const double padded_flops = 2 * count * (m + half) * (n + half) * (k + half);
  return device.operation_seconds + std::max(padded_flops / (device.sustained_share * peak_of(call, device)),
                                             moved_bytes(call, rows) / device.bytes_per_second);
}

}  // namespace baton
