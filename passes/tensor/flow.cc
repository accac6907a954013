#include "passes/tensor/flow.h"

#include "compiler/ir/arguments.h"
#include "compiler/operators/table.h"
#include "passes/sharding/pieces.h"
#include "passes/sharding/rules.h"

namespace baton::tensor {
namespace {

/// For the calls whose first operand may be split along an axis that they mix.
Exchange exchange_over_vocabulary(ir::OperatorCall call, const Placement& first) {
  if (!first.is_sharded() || ir::type_of(call.getOperand(0)).shape[first.axis] != first.segments[0])
    return Exchange::none;
  if (operators::has(call, operators::kEmbedding) && first.axis == 0 &&
      !call.argument("scale_grad_by_freq")->boolean)
    return Exchange::lookup;
  if (operators::has(call, operators::kLogSoftmax) &&
      first.axis == operators::axes_in(call.argument("dim"), ir::rank_of(call.getOperand(0)))[0])
    return Exchange::softmax;
  if (operators::has(call, operators::kNllLoss) && first.axis == 1 &&
      *call.argument("reduction") != ir::integer(operators::kMean) && call.getResult(1).use_empty())
    return Exchange::class_loss;
  return Exchange::none;
}

std::optional<Flow> follow_vocabulary(ir::OperatorCall call, const Placement& first) {
  const Exchange exchange = exchange_over_vocabulary(call, first);
  if (exchange == Exchange::none) return std::nullopt;
  Flow flow{std::vector<Placement>(call.getNumOperands()), std::vector<Placement>(call.getNumResults())};
  flow.operands[0] = first;
  flow.results[0] = exchange == Exchange::softmax ? first : sharding::kPartial;
  if (exchange == Exchange::class_loss && call.operand("weight")) flow.operands[2] = first.on(0);
  return flow;
}

bool bears_padding(ir::OperatorCall call) {
  const auto is_plain_number = [&](const Argument* number) {
    return call.getNumOperands() == 1 && number != nullptr && number->kind != Argument::Kind::value;
  };
  return operators::of(call).has(operators::kBearsPadding) ||
         (operators::has(call, operators::kScales) && is_plain_number(call.argument("other")));
}

bool adds_plainly(ir::OperatorCall call) {
  return std::ranges::all_of(std::array{"alpha", "beta"}, [&](const char* name) {
    return call.argument(name) == nullptr || *call.argument(name) == ir::integer(1) ||
           *call.argument(name) == ir::real(1);
  });
}

bool can_rewrite(ir::OperatorCall call, const Flow& flow, bool is_padded) {
  const operators::Operator& traits = operators::of(call);
  const auto is_fixed = [](const Placement& each) { return each.period().is_fixed(); };
  if (traits.has(operators::kReshapes)) return is_fixed(flow.operands[0]) && is_fixed(flow.results[0]);
  if (traits.has(operators::kNamesSizes) || traits.axes == operators::axes::routing || flow.counter)
    return false;
  // Batch norm's first label only says that a micro-batch may have statistics of its own.
  if (traits.axes == operators::axes::batch_norm && flow.operands[0].is_sharded() &&
      flow.operands[0].axis == 0)
    return false;
  for (const auto [result, placement] : llvm::drop_begin(llvm::zip(call.getResults(), flow.results))) {
    if (!placement.is_sharded() && !result.use_empty() && ir::type_of(result).elements(1) > 0) return false;
  }
  if (flow.results[0].is_sharded())
    return !is_padded || traits.axes == operators::axes::product || bears_padding(call);
  // A sum would give the padding a gradient.
  return flow.results[0].is_partial() && !is_padded &&
         (!flow.addend || (ir::rank_of(call.getResult(0)) > 1 && adds_plainly(call)));
}

}  // namespace

Exchange exchange_after(ir::OperatorCall call, const Flow& flow) {
  const Exchange exchange = exchange_over_vocabulary(call, flow.operands[0]);
  return exchange == Exchange::none && flow.results[0].is_partial() ? Exchange::sum : exchange;
}

std::optional<Flow> follow(ir::OperatorCall call, mlir::Value value, const Placement& placement) {
  if (call.getNumOperands() == 0) return std::nullopt;
  if (!sharding::pieces_of(call, placement.axis).empty())
    return sharding::follow_pieces(call, value, placement);
  if (value == call.getOperand(0)) {
    if (std::optional<Flow> flow = follow_vocabulary(call, placement)) return flow;
  }
  const std::optional<Flow> flow = sharding::follow(call, value, placement);
  return flow && can_rewrite(call, *flow, placement.is_padded()) ? flow : std::nullopt;
}

void shrink_arguments(ir::OperatorCall call, const Flow& flow) {
  const Split split = flow.results[0].split();
  if (!split) return;
  const std::vector<Size> shape = split.part_of(ir::type_of(call.getResult(0))).shape;
  const std::vector<sharding::Piece> pieces = sharding::pieces_of(call, split.axis);
  operators::restate_shape(call, shape);
  const auto cuts_by = [&](const char* name) { return !pieces.empty() && call.argument(name) != nullptr; };
  if (operators::has(call, operators::kTiles) && !flow.operands[0].is_sharded()) {
    Argument repeats = *call.argument("repeats");
    repeats.list[split.axis] = ir::integer(shape[split.axis]);
    call.set_argument("repeats", repeats);
  } else if (operators::of(call).axes == operators::axes::convolution && split.axis == 1 &&
             flow.operands[0].is_sharded()) {
    call.set_argument("groups", ir::integer(shape[1]));
  } else if (cuts_by("step")) {
    call.set_argument("start", ir::integer(pieces[0].first / split.parts));
    call.set_argument("end", ir::integer((pieces[0].first + pieces[0].length) / split.parts));
  } else if (cuts_by("split_size")) {
    call.set_argument("split_size", ir::integer(shape[split.axis]));
  } else if (cuts_by("split_sizes")) {
    std::vector<Size> lengths;
    lengths.reserve(pieces.size());
    for (const sharding::Piece& piece : pieces) lengths.push_back({.fixed = piece.length / split.parts});
    call.set_argument("split_sizes", ir::sizes(lengths));
  }
}

}  // namespace baton::tensor
