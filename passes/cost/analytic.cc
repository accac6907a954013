#include "passes/cost/analytic.h"

#include <algorithm>

#include "compiler/ir/dialect.h"

namespace baton {
namespace {

/// `count` multiplies of an [m, k] by a [k, n] matrix.
struct Multiplies {
  double count = 0;
  double m = 1;
  double n = 1;
  double k = 1;
};

double elements(mlir::Value value, std::int64_t rows) {
  return std::max(1.0, static_cast<double>(ir::type_of(value).elements(rows)));
}

/// A negative axis counts from the end.
double side(mlir::Value value, std::int64_t axis, std::int64_t rows) {
  const std::vector<Size>& shape = ir::type_of(value).shape;
  if (axis < 0) axis += std::ssize(shape);
  return axis >= 0 && axis < std::ssize(shape) ? std::max(1.0, static_cast<double>(shape[axis].at(rows))) : 1;
}

Multiplies convolution(ir::AtenOp op, mlir::Value output, double passes, std::int64_t rows) {
  const mlir::Value weight = op.operand("weight");
  const bool transposed = op.argument("transposed")->boolean;
  const auto groups = static_cast<double>(op.argument("groups")->integer.fixed);
  const double channels = side(weight, 0, rows);
  return {.count = passes * groups,
          .m = elements(transposed ? op.operand("input") : output, rows) / channels,
          .n = channels / groups,
          .k = elements(weight, rows) / channels};
}

Multiplies attention(ir::AtenOp op, double passes, std::int64_t rows) {
  const mlir::Value query = op.operand("query");
  const double length = side(query, -2, rows);
  const double width = side(query, -1, rows);
  return {.count = passes * elements(query, rows) / (length * width),
          .m = length,
          .n = side(op.operand("key"), -2, rows),
          .k = width};
}

Multiplies multiplies_of(ir::AtenOp op, std::int64_t rows) {
  const llvm::StringRef family = op.family();
  if (llvm::is_contained({"mm", "addmm", "bmm", "baddbmm"}, family)) {
    const mlir::Value left = op.getOperand(op.getNumOperands() - 2);
    return {.count = side(left, -3, rows),
            .m = side(left, -2, rows),
            .n = side(op.getResult(0), -1, rows),
            .k = side(left, -1, rows)};
  }
  if (family == "convolution") return convolution(op, op.getResult(0), 1, rows);
  if (family == "convolution_backward") {
    const std::vector<Argument>& wanted = op.argument("output_mask")->list;
    const auto passes = std::count_if(wanted.begin(), wanted.end() - 1, std::mem_fn(&Argument::boolean));
    return convolution(op, op.operand("grad_output"), static_cast<double>(passes), rows);
  }
  if (family.contains("attention") && op.operand("query") && op.operand("key")) {
    return attention(op, family.ends_with("backward") ? 5 : 2, rows);
  }
  return {};
}

double bytes_of(mlir::ValueRange values, std::int64_t rows) {
  double bytes = 0;
  for (const mlir::Value value : values) {
    if (ir::is_tensor(value)) bytes += static_cast<double>(ir::type_of(value).bytes(rows));
  }
  return bytes;
}

/// How many times longer than a copy an operation takes over its bytes.
double passes_over_bytes(llvm::StringRef family) {
  if (family.contains("pool") || family.contains("upsample") || family.contains("sort")) return 4;
  for (const llvm::StringRef word :
       {"norm", "softmax", "cross_entropy", "gelu", "tanh", "sigmoid", "silu", "erf"}) {
    if (family.contains(word)) return 2;
  }
  return 1;
}

double moved_bytes(ir::AtenOp op, std::int64_t rows) {
  const llvm::StringRef family = op.family();
  const double written = bytes_of(op.getResults(), rows);
  const bool picks =
      llvm::is_contained({"embedding", "gather", "index", "index_select", "nll_loss_forward"}, family);
  return (written + (picks ? written : bytes_of(op.getOperands(), rows))) * passes_over_bytes(family);
}

double peak_of(ir::AtenOp call, const DeviceDescription& device) {
  return call.getNumOperands() == 0 ? device.flops_per_second
                                    : device.peak_for(ir::type_of(call.getOperand(0)).dtype);
}

}  // namespace

double seconds_at_peak(mlir::Operation* op, std::int64_t rows, const DeviceDescription& device) {
  auto call = mlir::dyn_cast<ir::AtenOp>(op);
  if (!call) return 0;
  auto [count, m, n, k] = multiplies_of(call, rows);
  // Attention's backward pass makes its scores again, which is no progress.
  if (call.family().ends_with("attention_backward")) count *= 4.0 / 5;
  return 2 * count * m * n * k / peak_of(call, device);
}

double analytic_seconds(mlir::Operation* op, std::int64_t rows, const DeviceDescription& device) {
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
