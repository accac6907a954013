#include "passes/tokens/token_finder.h"

#include <ATen/ATen.h>

#include "compiler/ir/constants.h"
#include "compiler/ir/custom_gradient.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"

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
      lengths_(static_cast<int>(lengths_of(ir::declared_inputs(module)).size())),
      context_parallel_(ir::context_parallel_of(module)),
      sequence_chunks_(ir::sequence_chunks_of(module)) {
  for (ir::OperatorCall call : ir::step_function(module).getOps<ir::OperatorCall>()) {
    if (operators::of(call).axes != operators::axes::attention) continue;
    const Size sequences = ir::shape_of(call.getOperand(0))[0];
    if (sequences.per_sample > 1 && sequences == sequences.per_sample * kSampleCount &&
        !llvm::is_contained(sequence_counts_, sequences))
      sequence_counts_.push_back(sequences);
  }
  std::ranges::sort(sequence_counts_, std::greater(), &Size::per_sample);
}

bool TokenFinder::can_see(mlir::Value value) {
  if (const auto known = seen_.find(value); known != seen_.end()) return known->second;
  mlir::Operation* op = value.getDefiningOp();
  const bool sees = mlir::isa_and_present<ir::InputOp, ir::ConstantOp, ir::OperatorCall>(op) &&
                    !ir::is_gradient_placeholder(op) &&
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

LiveSet TokenFinder::marked(mlir::Value marks, const Grid& grid) {
  const ir::Shape shape = {grid.sequences, grid.length};
  marks = writer_.reshape(marks, shape);
  // Without any, the very first token is live, so that no kernel meets an empty tensor.
  const mlir::Value none =
      writer_.each("logical_not", {writer_.call("any", {marks}, {}, {kTruth, {}})}, {}, kTruth);
  const mlir::Value first =
      writer_.each("eq.Scalar", {writer_.count_to(grid.tokens())}, {ir::integer(0)}, kTruth);
  const mlir::Value filler = writer_.each("logical_and", {writer_.reshape(first, shape), none}, {}, kTruth);
  return {add({writer_.each("logical_or", {marks, filler}, {}, kTruth), grid})};
}

LiveSet TokenFinder::differing(mlir::Value value, const Argument& idle, const Grid& grid) {
  // Equal sets get one count, as those of a loss's ignored labels and of its smoothing term.
  while (operators::made_by(value, operators::kReshapes)) value = value.getDefiningOp()->getOperand(0);
  if (auto test = value.getDefiningOp<ir::OperatorCall>(); test && idle.kind == Argument::Kind::integer) {
    const bool negates = test.getCallee() == "logical_not" && idle == ir::integer(1);
    if (negates) return differing(test.getOperand(0), ir::integer(0), grid);
    if (test.getCallee() == (idle == ir::integer(0)   ? "ne.Scalar"
                             : idle == ir::integer(1) ? "eq.Scalar"
                                                      : "") &&
        test.argument("other")->kind == Argument::Kind::integer && test.argument("other")->integer.is_fixed())
      return differing(test.getOperand(0), *test.argument("other"), grid);
  }
  LiveSet& set = differing_[{value.getAsOpaquePointer(), idle.integer.fixed, grid.length}];
  if (set.empty()) set = marked(writer_.each("ne.Scalar", {copy(value)}, {idle}, kTruth), grid);
  return set;
}

LiveSet TokenFinder::all_of(const Grid& grid) {
  LiveSet& set = differing_[{nullptr, grid.sequences.per_sample, grid.length}];
  if (set.empty())
    set = {add({ir::build_full(writer_.builder, writer_.location, {kTruth, {grid.sequences, grid.length}},
                               ir::flag(true)),
                grid})};
  return set;
}

LiveSet TokenFinder::distinct(const LiveSet& set, mlir::Value first_copies) {
  LiveSet& known = distinct_[set];
  if (!known.empty()) return known;
  const Grid grid = grid_of(set);
  const auto flat = [&](mlir::Value value) { return writer_.reshape(value, {grid.tokens()}); };
  const TensorType counts{DType::i64, {grid.tokens()}};
  const mlir::Value copies =
      ir::build_call(writer_.builder, writer_.location, "index_add",
                     {ir::operand(0), ir::integer(0), ir::operand(1), ir::operand(2)},
                     {ir::build_full(writer_.builder, writer_.location, counts, ir::integer(0)),
                      flat(first_copies), flat(writer_.convert(marks_of(set), DType::i64))},
                     ir::ValueType::get(function_.getContext(), counts))
          .getResult(0);
  const mlir::Value marks = writer_.reshape(writer_.convert(copies, kTruth), ir::shape_of(first_copies));
  return known = {add({.marks = marks, .grid = grid, .repeated = set, .first_copies = first_copies})};
}

LiveSet TokenFinder::copies_of(const LiveSet& distinct) {
  LiveSet& known = with_copies_[distinct];
  if (!known.empty()) return known;
  const Part part = parts_[*distinct.begin()];
  const mlir::Value marks = writer_.pick(writer_.reshape(part.marks, {part.grid.tokens()}), 0,
                                         writer_.reshape(part.first_copies, {part.grid.tokens()}));
  return known = {add({.marks = writer_.reshape(marks, ir::shape_of(part.marks)),
                       .grid = part.grid,
                       .repeated = part.repeated})};
}

LiveSet TokenFinder::joined(const LiveSet& set) {
  LiveSet& known = joined_[set];
  if (known.empty())
    known = {add({.marks = marks_of(set), .grid = grid_of(set), .repeated = set, .is_joined = true})};
  return known;
}

LiveSet TokenFinder::behind(const LiveSet& set) const {
  const Part& part = parts_[*set.begin()];
  return part.repeated.empty() ? set : part.repeated;
}

int TokenFinder::keys_part(mlir::Value origin, mlir::Value visible, const Grid& grid) {
  if (const auto known = key_parts_.find({origin, visible}); known != key_parts_.end()) return known->second;
  mlir::Value marks = visible ? copy(visible) : nullptr;
  if (origin) {
    const mlir::Value ones = writer_.convert(origin, DType::i64);
    const mlir::Value so_far = writer_.each("cumsum", {ones}, {ir::integer(1)}, DType::i64);
    const mlir::Value all = writer_.call("sum.dim_IntList", {ones}, {ir::sizes({kOne}), ir::flag(true)},
                                         {DType::i64, {grid.sequences, kOne}});
    const mlir::Value early = writer_.each(
        "lt.Tensor", {writer_.each("sub.Tensor", {so_far, ones}, {}, DType::i64), all}, {}, kTruth);
    marks = marks ? writer_.each("logical_and", {early, marks}, {}, kTruth) : early;
  }
  const int part = *marked(marks, grid).begin();
  parts_[part].origin = origin;
  return key_parts_[{origin, visible}] = part;
}

std::optional<LiveSet> TokenFinder::seen_by(const std::optional<LiveSet>& queries, const MaskSpec& mask_spec,
                                            Size query_length, const Grid& of_keys) {
  const mlir::Value visible = mask_spec.visible && can_see(mask_spec.visible) ? mask_spec.visible : nullptr;
  const bool is_alike = queries && query_length == of_keys.length;
  // With the queries among them, the layers before have one set for both.
  LiveSet keys = is_alike ? *queries : LiveSet();
  if (is_alike && mask_spec.ahead <= 0) {
    // A window is left out of account: through many layers it reaches everywhere.
    for (const int part : *queries)
      keys.insert(
          keys_part(parts_[part].origin ? parts_[part].origin : parts_[part].marks, visible, of_keys));
  } else if (visible) {
    keys.insert(keys_part(nullptr, visible, of_keys));
  } else {
    return std::nullopt;
  }
  return keys;
}

std::optional<LiveSet> TokenFinder::shifted(const LiveSet& set, std::int64_t start, Size length) {
  Grid grid = grid_of(set);
  if (deals() && length != grid.length) {
    const std::pair source(Sequences(grid.sequences, length), start);
    if (slices_.try_emplace({grid.sequences, grid.length}, source).first->second != source)
      return std::nullopt;
  }
  const Argument widths = ir::sizes({{.fixed = start}, length - grid.length + (-start)});
  grid.length = length;
  const mlir::Value marks =
      writer_.call("constant_pad_nd", {marks_of(set)}, {widths}, {kTruth, {grid.sequences, length}});
  return LiveSet{add({.marks = marks, .grid = grid, .parent = set, .start = start})};
}

LiveSet TokenFinder::subdivided(const LiveSet& set, Size parts) {
  LiveSet& known = subdivided_[{set, parts}];
  if (!known.empty()) return known;
  Grid grid = grid_of(set);
  const mlir::Value marks =
      writer_.expand(writer_.reshape(marks_of(set), {grid.sequences, grid.length, kOne}),
                     {grid.sequences, grid.length, parts});
  grid.length = grid.length * parts;
  return known = {add({writer_.reshape(marks, {grid.sequences, grid.length}), grid})};
}

LiveSet TokenFinder::independent(LiveSet set) {
  if (const Part* part = as_shifted(set)) set.insert(add({part->marks, part->grid}));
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

double TokenFinder::measure(const LiveSet& set, std::optional<std::int64_t> samples) {
  double live = 0;
  double all = 0;
  for (const Batch& batch : batches_) {
    const Batch part{samples.value_or(batch.samples), batch.lengths,
                     [&](const std::string& array) { return batch.array(array).slice(0, 0, samples); }};
    llvm::DenseMap<mlir::Value, at::Tensor> known;
    try {
      const at::Tensor marks = evaluate(marks_of(set), part, known);
      live += marks.sum().item<double>();
      all += static_cast<double>(marks.numel());
    } catch (const c10::Error&) {
      // A bad label. The check of the data names its sample.
      continue;
    }
  }
  return all == 0 ? kUnknownShare : live / all;
}

double TokenFinder::share_of(const LiveSet& set) {
  if (!shares_.contains(set)) shares_[set] = measure(set);
  return shares_[set];
}

TokenFinder::Variable& TokenFinder::variable_of(const LiveSet& set) {
  if (const Part* part = as_shifted(set)) return variable_of(part->parent);
  if (variables_.contains(set)) return variables_.at(set);
  Factor count{.kind = Factor::Kind::count,
               .number = lengths_ + static_cast<int>(variables_.size()),
               .base = grid_of(set).tokens(),
               .usual = share_of(set)};
  if (deals() && !is_joined(set)) {
    // Each of a sequence's two runs may be rounded up.
    count.base = Size::of({.kind = Factor::Kind::quotient,
                           .base = count.base,
                           .divisor = std::int64_t{context_parallel_} * sequence_chunks_}) +
                 (2 * grid_of(set).sequences);
  }
  // Each micro-batch computes a shared prefix anew. The count is linear from one sample to the batch.
  if (const auto samples = static_cast<double>(is_distinct(set) ? batches_.front().samples : 1);
      samples > 1) {
    const double alone = share_of(behind(set)) * measure(set, 1) / measure(behind(set), 1);
    count.shared = std::clamp((alone - count.usual) * samples / (samples - 1), 0.0, 1.0);
    count.usual = std::max(0.0, count.usual - (count.shared / samples));
  }
  return variables_[set] = {count};
}

Size TokenFinder::count_of(const LiveSet& set) { return Size::of(variable_of(set).count); }

mlir::Value TokenFinder::build_places(const LiveSet& set, ir::CallBuilder& writer) {
  const Part* part = as_shifted(set);
  if (part == nullptr) {
    return writer.builder.create<ir::PlacesOp>(
        writer.location, ir::ValueType::get(function_.getContext(), TensorType{DType::i64, {count_of(set)}}));
  }
  const mlir::Value places = build_places(part->parent, writer);
  const Size shorter = grid_of(part->parent).length;
  const mlir::Value samples = writer.divide(places, shorter);
  const mlir::Value moved =
      writer.each("add.Tensor", {places, samples}, {ir::integer(part->grid.length - shorter)}, DType::i64);
  return writer.each("add.Scalar", {moved}, {ir::integer(part->start)}, DType::i64);
}

mlir::Value TokenFinder::build_first_copies(const LiveSet& distinct, ir::CallBuilder& writer) {
  const TensorType type{DType::i64, {grid_of(distinct).tokens()}};
  return writer.builder.create<ir::FirstCopiesOp>(
      writer.location, ir::ValueType::get(function_.getContext(), type), variable_of(distinct).count.number);
}

void TokenFinder::add_work(const LiveSet& set, double work, bool embeds) {
  Variable& variable = variable_of(set);
  variable.work += work;
  variable.embeds = variable.embeds || embeds;
}

// Each chunk of a sequence's live tokens is cut into two runs for each rank, which are dealt out and back. So
// all ranks have as many earlier keys.
mlir::Value TokenFinder::owners_of(const Sequences& sequences) {
  if (owners_.contains(sequences)) return owners_[sequences];
  const ir::Shape shape = {sequences.first, sequences.second};
  if (const auto slice = slices_.find(sequences); slice != slices_.end()) {
    const auto [longer, start] = slice->second;
    return owners_[sequences] = writer_.call(
               "slice.Tensor", {owners_of(longer)},
               {ir::integer(1), ir::integer(start), ir::integer(shape[1] + start)}, {DType::i64, shape});
  }
  LiveSet all;
  for (const LiveSet& set : std::views::keys(variables_)) {
    if (Sequences(grid_of(set).sequences, grid_of(set).length) == sequences)
      all.insert(set.begin(), set.end());
  }
  if (all.empty()) all = all_of({0, 1, shape[1], shape[0]});
  const auto each = [&](const char* callee, std::initializer_list<mlir::Value> tensors,
                        std::initializer_list<Argument> rest = {}) {
    return writer_.each(callee, tensors, rest, DType::i64);
  };
  const std::int64_t runs = std::int64_t{2} * context_parallel_;
  const mlir::Value ones = writer_.convert(marks_of(all), DType::i64);
  const mlir::Value count = writer_.call("sum.dim_IntList", {ones}, {ir::sizes({kOne}), ir::flag(true)},
                                         {DType::i64, {shape[0], kOne}});
  const mlir::Value earlier = each("sub.Tensor", {each("cumsum", {ones}, {ir::integer(1)}), ones});
  const mlir::Value run =
      each("clamp_max",
           {each("floor_divide", {each("mul.Scalar", {earlier}, {ir::integer(runs * sequence_chunks_)}),
                                  each("clamp_min", {count}, {ir::integer(1)})})},
           {ir::integer((runs * sequence_chunks_) - 1)});
  const mlir::Value out = each("remainder.Scalar", {run}, {ir::integer(runs)});
  const mlir::Value rank = each("minimum", {out, each("rsub.Scalar", {out}, {ir::integer(runs - 1)})});
  return owners_[sequences] = each("add.Tensor", {rank, writer_.divide(run, {.fixed = runs})},
                                   {ir::integer(context_parallel_)});
}

mlir::Value TokenFinder::by_sample(mlir::Value marks, const Grid& grid) {
  const Size each = divided(grid.sequences, kSampleCount).value();
  // This only decides how the work is balanced, so a guess will do.
  const auto joins_sequences = [&](mlir::Operation* op) {
    return operators::has(op, operators::kConcatenates | operators::kTiles) &&
           llvm::is_contained(ir::shape_of(op->getResult(0)), grid.sequences) &&
           llvm::is_contained(ir::shape_of(op->getOperand(0)), kSampleCount);
  };
  const bool is_outer = each != kOne && llvm::any_of(ir::sources_of(marks), joins_sequences);
  return writer_.reshape(marks, is_outer ? ir::Shape{each, kSampleCount, grid.length}
                                         : ir::Shape{kSampleCount, each * grid.length});
}

void TokenFinder::finish() {
  for (const auto& [set, variable] : variables_) {
    const mlir::Value marks = by_sample(marks_of(is_distinct(set) ? behind(set) : set), grid_of(set));
    const mlir::Value owners = deals() ? owners_of({grid_of(set).sequences, grid_of(set).length}) : nullptr;
    writer_.builder.create<ir::LiveOp>(writer_.location, variable.count.number, marks,
                                       llvm::APFloat(variable.work), variable.embeds,
                                       parts_[*set.begin()].first_copies, owners, is_joined(set));
  }
  ir::erase_dead_code(function_.front());
  if (variables_.empty()) function_.erase();
}

}  // namespace baton::tokens
