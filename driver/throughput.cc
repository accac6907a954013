#include "driver/throughput.h"

#include <numeric>

#include "compiler/ir/dependence.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/cost/analytic.h"

namespace baton {
namespace {

/// The length of the longest array of integers from which an embedding's indices come; 0 if there is none.
std::int64_t tokens_per_sample(mlir::Block& step) {
  std::int64_t most = 0;
  for (ir::OperatorCall call : step.getOps<ir::OperatorCall>()) {
    if (!operators::has(call, operators::kEmbedding)) continue;
    for (mlir::Operation* source : ir::sources_of(call.operand("indices"))) {
      if (!mlir::isa<ir::InputOp>(source)) continue;
      const TensorType& type = ir::type_of(source->getResult(0));
      if (!is_floating(type.dtype) && type.shape.size() > 1)
        most = std::max(most, type.elements(Extent::usual(1)));
    }
  }
  return most;
}

}  // namespace

Throughput throughput_of(const Layout& layout, const DeviceDescription& device) {
  if (layout.plan.step_seconds <= 0) return {};
  mlir::Block& step = ir::step_function(*layout.module).front();
  const std::int64_t samples = ir::batch_size_of(*layout.module);
  double at_peak = 0;
  for (mlir::Operation& op : step) at_peak += seconds_at_peak(&op, samples, device);
  at_peak *= ir::sequence_parts_of(*layout.module);
  const std::vector<int>& replicas = layout.arrangement.replicas;
  const double rows_per_second = static_cast<double>(samples) / layout.plan.step_seconds;
  return {.rows_per_second = rows_per_second,
          .tokens_per_second = rows_per_second * static_cast<double>(tokens_per_sample(step)),
          .peak_share = at_peak / (layout.plan.step_seconds * std::reduce(replicas.begin(), replicas.end()))};
}

}  // namespace baton
