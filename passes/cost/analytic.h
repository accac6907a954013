#pragma once

#include <cstdint>

#include "passes/cost/device.h"

namespace mlir {
class Operation;
}

namespace baton {

/// The time of one operation on `samples` samples, from its arithmetic and from the bytes that it moves.
double analytic_seconds(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device);

/// The same where the chains that `mark_chains` has found run as generated kernels.
double fused_seconds(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device);

/// What it spends besides on messages to the other tensor ranks, or to the other replicas' experts.
double exchange_seconds(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device);

/// What the operation's matmuls would take at the device's peak.
double seconds_at_peak(mlir::Operation* op, std::int64_t samples, const DeviceDescription& device);

}  // namespace baton
