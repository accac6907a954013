#include "compiler/ir/arguments.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/axis_labels.h"

namespace baton::operators {
namespace {

using Labels = std::vector<int>;

Labels count_from(int first, std::int64_t count) {
  Labels labels(count);
  std::iota(labels.begin(), labels.end(), first);
  return labels;
}

/// The one axis along which `index` counts through all of `size`.
std::optional<int> counting_axis(mlir::Value index, Size size, std::int64_t batch_size) {
  const std::vector<Size>& shape = ir::type_of(index).shape;
  const auto is_long = [](Size each) { return each != Size{.fixed = 1}; };
  if (std::ranges::count_if(shape, is_long) != 1 || !counts_from_zero(index)) return std::nullopt;
  const auto found = std::ranges::find_if(shape, is_long);
  // A graph for one batch size still writes that size as a number.
  const bool whole = *found == size || *found == size.with_samples(batch_size);
  return whole ? std::optional(int(found - shape.begin())) : std::nullopt;
}

/// For `index` and `index_put`. The result has the labels of what is looked up.
std::optional<AxisLabels> advanced_index(ir::OperatorCall call, std::int64_t batch_size) {
  const TensorType& self = ir::type_of(call.getOperand(0));
  const int rank = int(self.shape.size());
  std::vector<int> indexed;
  std::int64_t broadcast = 0;
  for (const auto [axis, index] : llvm::enumerate(call.argument("indices")->list)) {
    if (index.kind != Argument::Kind::value) continue;
    const DType dtype = ir::type_of(call.getOperand(index.value)).dtype;
    if (dtype == DType::boolean || dtype == DType::u8) return std::nullopt;
    indexed.push_back(int(axis));
    broadcast = std::max(broadcast, ir::rank_of(call.getOperand(index.value)));
  }
  AxisLabels labels{.operands = {count_from(0, rank)}, .results = {{}}};
  for (const auto [number, axis] : llvm::enumerate(indexed)) {
    const mlir::Value index = call.getOperand(number + 1);
    labels.operands.push_back(count_from(rank + broadcast - ir::rank_of(index), ir::rank_of(index)));
    labels.operands[0][axis] = kMixed;
    if (!self.shape[axis].has_samples() || labels.counter) continue;
    if (const std::optional<int> along = counting_axis(index, self.shape[axis], batch_size)) {
      labels.operands[0][axis] = labels.operands.back()[*along];
      labels.counter = number + 1;
    }
  }
  Labels& result = labels.results[0];
  for (int axis = 0; axis < rank; ++axis) {
    if (!llvm::is_contained(indexed, axis)) result.push_back(axis);
  }
  const bool adjacent = indexed.back() - indexed.front() + 1 == std::ssize(indexed);
  const Labels looked_up = count_from(rank, broadcast);
  result.insert(result.begin() + (adjacent ? indexed.front() : 0), looked_up.begin(), looked_up.end());
  return labels;
}

std::optional<AxisLabels> index_put(ir::OperatorCall call, std::int64_t batch_size) {
  std::optional<AxisLabels> labels = advanced_index(call, batch_size);
  const Labels places = labels ? labels->results[0] : Labels();
  const std::int64_t rank = ir::rank_of(call.getOperands().back());
  if (!labels || rank > std::ssize(places)) return std::nullopt;
  labels->operands.emplace_back(places.end() - rank, places.end());
  labels->results = {labels->operands[0]};
  return labels;
}

/// Axis `axis` of the table is replaced by the axes of the indices.
AxisLabels look_up(ir::OperatorCall call, std::int64_t axis) {
  const std::int64_t rank = ir::rank_of(call.getOperand(0));
  const Labels indices = count_from(rank, ir::rank_of(call.getOperand(1)));
  AxisLabels labels{.operands = {count_from(0, rank), indices}, .results = {count_from(0, rank)}};
  labels.operands[0][axis] = kMixed;
  Labels& result = labels.results[0];
  result[axis] = kMixed;
  if (!indices.empty() || call.family() == "embedding") {
    result.insert(result.erase(result.begin() + axis), indices.begin(), indices.end());
  }
  return labels;
}

}  // namespace

bool counts_from_zero(mlir::Value value) {
  if (auto constant = value.getDefiningOp<ir::ConstantOp>()) {
    const at::Tensor contents = ir::contents_of(constant).flatten();
    return contents.equal(at::arange(contents.numel(), at::kLong).to(contents.dtype()));
  }
  if (ir::OperatorCall call = ir::made_by(value, "arange")) {
    const auto is = [&](llvm::StringRef name, int number) {
      return call.argument(name) == nullptr || *call.argument(name) == ir::integer(number);
    };
    return is("start", 0) && is("step", 1);
  }
  auto call = value.getDefiningOp<ir::OperatorCall>();
  return call && llvm::is_contained({"reshape", "select", "_to_copy"}, call.family()) &&
         ir::type_of(call.getOperand(0)).elements(2) == ir::type_of(value).elements(2) &&
         counts_from_zero(call.getOperand(0));
}

std::optional<AxisLabels> axes::indexing(ir::OperatorCall call) {
  if (call.getNumOperands() < 2 || ir::rank_of(call.getOperand(0)) == 0) return std::nullopt;
  const llvm::StringRef family = call.family();
  if (family == "index" || family == "index_put") {
    const auto module = call->getParentOfType<mlir::ModuleOp>();
    const std::int64_t batch_size = module->hasAttr(ir::kFixedBatch) ? ir::batch_size_of(module) : 0;
    return family == "index" ? advanced_index(call, batch_size) : index_put(call, batch_size);
  }
  if (family == "embedding") {
    return call.argument("scale_grad_by_freq")->boolean ? std::nullopt : std::optional(look_up(call, 0));
  }
  const std::int64_t rank = ir::rank_of(call.getOperand(0));
  const std::int64_t axis = axes_in(call.argument("dim"), rank)[0];
  if (family == "index_select") return look_up(call, axis);
  const Labels all = count_from(0, rank);
  Labels others = all;
  others[axis] = kMixed;
  if (family == "gather") return AxisLabels{.operands = {others, all}, .results = {all}};
  AxisLabels labels{.operands = {others, Labels(ir::rank_of(call.getOperand(1)), kMixed)},
                    .results = {others}};
  if (call.getNumOperands() == 3)
    labels.operands.push_back(ir::rank_of(call.getOperand(2)) == 0 ? Labels() : others);
  return labels;
}

}  // namespace baton::operators
