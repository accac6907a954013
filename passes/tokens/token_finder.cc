#include "passes/tokens/token_finder.h"

#include <ATen/ATen.h>

#include "compiler/ir/constants.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/structure.h"

namespace baton::tokens {
namespace {

constexpr DType kTruth = DType::boolean;
/// Without data, samples of any length are taken to have a little padding.
constexpr double kUnknownShare = 0.9;

}  // namespace

TokenFinder::TokenFinder(mlir::ModuleOp module, std::vector<Batch> batches)
    : function_(ir::add_function(module, ir::kTokenFinderFunction)),
      writer_(ir::CallBuilder::before(function_.front().getTerminator())),
      batches_(std::move(batches)),
      lengths_(static_cast<int>(lengths_of(ir::declared_inputs(module)).size())) {}

bool TokenFinder::can_see(mlir::Value value) {
  if (const auto known = seen_.find(value); known != seen_.end()) return known->second;
  mlir::Operation* op = value.getDefiningOp();
  const bool sees = mlir::isa_and_present<ir::InputOp, ir::ConstantOp, ir::OperatorCall>(op) &&
                    llvm::all_of(op->getOperands(), [&](mlir::Value operand) { return can_see(operand); });
  return seen_[value] = sees;
}

mlir::Value TokenFinder::copy(mlir::Value value) {
  if (!copies_.contains(value)) {
    for (const mlir::Value operand : value.getDefiningOp()->getOperands()) copy(operand);
    writer_.builder.clone(*value.getDefiningOp(), copies_);
  }
  return copies_.lookup(value);
}

int TokenFinder::add(Part part) {
  parts_.push_back(std::move(part));
  return static_cast<int>(parts_.size()) - 1;
}

LiveSet TokenFinder::marked(mlir::Value marks, Size length) {
  // The very first token is always live, so that no kernel meets an empty tensor.
  const mlir::Value first =
      writer_.each("eq.Scalar", {writer_.count_to(kSampleCount * length)}, {ir::integer(0)}, kTruth);
  const ir::Shape shape = {kSampleCount, length};
  return {add(
      {writer_.each("logical_or", {writer_.reshape(marks, shape), writer_.reshape(first, shape)}, {}, kTruth),
       length})};
}

int TokenFinder::keys_part(mlir::Value origin, mlir::Value visible, Size length) {
  if (const auto known = key_parts_.find({origin, visible}); known != key_parts_.end()) return known->second;
  mlir::Value marks = visible ? copy(visible) : nullptr;
  if (origin) {
    const mlir::Value ones = writer_.convert(origin, DType::i64);
    const mlir::Value so_far = writer_.each("cumsum", {ones}, {ir::integer(1)}, DType::i64);
    const mlir::Value all = writer_.call("sum.dim_IntList", {ones}, {ir::sizes({kOne}), ir::flag(true)},
                                         {DType::i64, {kSampleCount, kOne}});
    const mlir::Value early = writer_.each(
        "lt.Tensor", {writer_.each("sub.Tensor", {so_far, ones}, {}, DType::i64), all}, {}, kTruth);
    marks = marks ? writer_.each("logical_and", {early, marks}, {}, kTruth) : early;
  }
  const int part = *marked(marks, length).begin();
  parts_[part].origin = origin;
  return key_parts_[{origin, visible}] = part;
}

std::optional<LiveSet> TokenFinder::seen_by(const std::optional<LiveSet>& queries, const MaskSpec& mask_spec,
                                            Size query_length, Size key_length) {
  const mlir::Value visible = mask_spec.visible && can_see(mask_spec.visible) ? mask_spec.visible : nullptr;
  const bool is_alike = queries && query_length == key_length;
  // With the queries among them, the layers before have one set for both.
  LiveSet keys = is_alike ? *queries : LiveSet();
  if (is_alike && mask_spec.ahead <= 0) {
    // A window is left out of account: through many layers it reaches everywhere.
    for (const int part : *queries)
      keys.insert(
          keys_part(parts_[part].origin ? parts_[part].origin : parts_[part].marks, visible, key_length));
  } else if (visible) {
    keys.insert(keys_part(nullptr, visible, key_length));
  } else {
    return std::nullopt;
  }
  return keys;
}

LiveSet TokenFinder::shifted(const LiveSet& set, std::int64_t start, Size length) {
  const Argument widths = ir::sizes({{.fixed = start}, length - length_of(set) + (-start)});
  const mlir::Value marks =
      writer_.call("constant_pad_nd", {marks_of(set)}, {widths}, {kTruth, {kSampleCount, length}});
  return {add({.marks = marks, .length = length, .parent = set, .start = start})};
}

LiveSet TokenFinder::independent(LiveSet set) {
  if (const Part* part = as_shifted(set)) set.insert(add({part->marks, part->length}));
  return set;
}

const TokenFinder::Part* TokenFinder::as_shifted(const LiveSet& set) const {
  const Part& part = parts_[*set.begin()];
  return set.size() == 1 && !part.parent.empty() ? &part : nullptr;
}

mlir::Value TokenFinder::marks_of(const LiveSet& set) {
  mlir::Value& marks = marks_[set];
  if (marks) return marks;
  for (const int part : set)
    marks = marks ? writer_.each("logical_or", {marks, parts_[part].marks}, {}, kTruth) : parts_[part].marks;
  return marks;
}

at::Tensor TokenFinder::evaluate(mlir::Value value, const Batch& batch,
                                 llvm::DenseMap<mlir::Value, at::Tensor>& known) {
  if (auto input = value.getDefiningOp<ir::InputOp>(); input && !known.contains(value))
    known[value] = batch.array(input.getArray().str());
  if (auto constant = value.getDefiningOp<ir::ConstantOp>()) return ir::contents_of(constant);
  if (known.contains(value)) return known[value];
  auto call = value.getDefiningOp<ir::OperatorCall>();
  std::vector<at::Tensor> operands;
  for (const mlir::Value operand : call.getOperands())
    operands.push_back(evaluate(operand, batch, known).contiguous());
  return known[value] = ir::evaluate(call, operands, {batch.samples, batch.lengths})
                            .at(mlir::cast<mlir::OpResult>(value).getResultNumber());
}

double TokenFinder::share_of(const LiveSet& set) {
  if (const auto known = shares_.find(set); known != shares_.end()) return known->second;
  double live = 0;
  double all = 0;
  for (const Batch& batch : batches_) {
    llvm::DenseMap<mlir::Value, at::Tensor> known;
    try {
      const at::Tensor marks = evaluate(marks_of(set), batch, known);
      live += marks.sum().item<double>();
      all += static_cast<double>(marks.numel());
    } catch (const c10::Error&) {
      // A bad label. The check of the data names its sample.
      continue;
    }
  }
  return shares_[set] = all == 0 ? kUnknownShare : live / all;
}

TokenFinder::Variable& TokenFinder::variable_of(const LiveSet& set) {
  if (const Part* part = as_shifted(set)) return variable_of(part->parent);
  const Factor count{.kind = Factor::Kind::count,
                     .number = lengths_ + static_cast<int>(variables_.size()),
                     .base = kSampleCount * length_of(set),
                     .usual = share_of(set)};
  return variables_.try_emplace(set, Variable{count}).first->second;
}

Size TokenFinder::count_of(const LiveSet& set) { return Size::of(variable_of(set).count); }

mlir::Value TokenFinder::build_places(const LiveSet& set, ir::CallBuilder& writer) {
  const Part* part = as_shifted(set);
  if (part == nullptr) {
    return writer.builder.create<ir::PlacesOp>(
        writer.location, ir::ValueType::get(function_.getContext(), TensorType{DType::i64, {count_of(set)}}));
  }
  const mlir::Value places = build_places(part->parent, writer);
  const Size shorter = length_of(part->parent);
  const mlir::Value samples = writer.divide(places, shorter);
  const mlir::Value moved =
      writer.each("add.Tensor", {places, samples}, {ir::integer(part->length - shorter)}, DType::i64);
  return writer.each("add.Scalar", {moved}, {ir::integer(part->start)}, DType::i64);
}

void TokenFinder::add_work(const LiveSet& set, double work, bool embeds) {
  Variable& variable = variable_of(set);
  variable.work += work;
  variable.embeds = variable.embeds || embeds;
}

void TokenFinder::finish() {
  for (const auto& [set, variable] : variables_) {
    writer_.builder.create<ir::LiveOp>(writer_.location, variable.count.number, marks_of(set),
                                       llvm::APFloat(variable.work), variable.embeds);
  }
  ir::erase_dead_code(function_.front());
  if (variables_.empty()) function_.erase();
}

}  // namespace baton::tokens
