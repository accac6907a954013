#include "passes/samples/analysis.h"

#include <llvm/ADT/StringSet.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/custom_gradient.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mixtures.h"
#include "compiler/ir/structure.h"
#include "compiler/operators/table.h"
#include "passes/samples/flow.h"
#include "passes/sharding/pieces.h"

namespace baton::samples {
namespace {

/// A prime, so that no fixed size is a multiple of it by chance.
constexpr std::int64_t kSomeSamples = 10007;

using sharding::kPartial;
using sharding::kUnrelated;

struct State {
  /// Over the micro-batches. An unrelated value is computed beforehand for the whole batch if it depends on
  /// the data alone, and else in the whole region.
  Placement placement;
  bool from_data_alone = false;
  /// It holds the whole batch's samples under a fixed size.
  bool hides_samples = false;
  /// It is computed from a sum over all micro-batches.
  bool from_total = false;

  bool is_in_region() const { return placement.is_unrelated() && !from_data_alone; }
};

constexpr const char* kMixes = "mixes the samples of the batch, or is not known to keep them apart";

bool has_samples(mlir::Value value) { return ir::is_tensor(value) && ir::type_of(value).has_samples(); }

/// For a call without samples in its operands, which repeats the same for each sample.
std::optional<Flow> spread(ir::OperatorCall call) {
  if (!operators::has(call, operators::kBroadcasts | operators::kTiles)) return std::nullopt;
  if (const Argument* fill = call.argument("fill_value"); fill != nullptr && ir::depends_on_samples(*fill))
    return std::nullopt;
  const std::optional<Placement> placement = plain_placement(ir::type_of(call.getResult(0)));
  if (!placement) return std::nullopt;
  return Flow{.operands = std::vector<Placement>(call.getNumOperands()), .results = {*placement}};
}

/// Nothing for a value that is not sharded.
std::optional<SampleAxis> samples_in(mlir::Value value, const Placement& placement) {
  return placement.is_sharded() ? sample_axis_of(ir::type_of(value), placement) : std::nullopt;
}

class Analysis {
 public:
  /// The operations in `forced` start the whole region wherever they are.
  Analysis(mlir::ModuleOp module, bool allows_totals, const llvm::DenseSet<mlir::Operation*>& forced)
      : allows_totals_(allows_totals), forced_(forced), differentiable_(ir::differentiable_values(module)) {
    for (auto weight : module.getOps<ir::WeightOp>()) {
      if (!weight.declaration().is_parameter()) fixed_buffers_.insert(weight.getSymName());
    }
    mlir::Block& step = ir::step_function(module).front();
    for (auto write : step.getOps<ir::WriteOp>()) fixed_buffers_.erase(write.getWeight());
    for (auto report : step.getOps<ir::ReportOp>()) {
      if (reports_loss(report)) of_loss_ = ir::sources_of(report.getValue());
    }
    for (mlir::Operation& op : step.without_terminator()) {
      llvm::TypeSwitch<mlir::Operation*>(&op)
          .Case<ir::InputOp, ir::ReadOp, ir::ConstantOp, ir::RandomOp, ir::ReportOp, ir::PredictOp,
                ir::OperatorCall>([&](auto each) { visit(each); });
    }
    // Last, since batch norm counts a batch before it runs.
    for (auto write : step.getOps<ir::WriteOp>()) visit(write);
    find_gathered(step);
  }

  Separation result;
  /// The placeholders of custom gradients that need the whole batch, though they are outside the region.
  llvm::DenseSet<mlir::Operation*> misplaced;

 private:
  State state(mlir::Value value) const { return states_.lookup(value); }

  bool follows_region(mlir::Operation* op) const {
    return llvm::any_of(op->getOperands(), [&](mlir::Value each) { return state(each).is_in_region(); });
  }

  void add_to_region(mlir::Operation* op, std::string_view why = "") {
    result.whole_region[op] = why.empty() ? "" : fmt::format("{} {}", ir::describe(op), why);
    for (const mlir::Value each : op->getResults()) states_[each] = {kUnrelated};
  }

  /// The region computes for itself what follows from the data and from the buffers that only it changes.
  void find_gathered(mlir::Block& step) {
    llvm::StringSet<> own = fixed_buffers_;
    for (auto write : step.getOps<ir::WriteOp>()) {
      if (result.whole_region.contains(write)) own.insert(write.getWeight());
    }
    llvm::DenseSet<mlir::Operation*> repeatable;
    for (mlir::Operation& op : step) {
      const auto is_repeatable = [&](mlir::Value each) { return repeatable.contains(each.getDefiningOp()); };
      auto read = mlir::dyn_cast<ir::ReadOp>(op);
      if (result.whole_region.contains(&op) || mlir::isa<ir::RandomOp>(op) ||
          (read ? own.contains(read.getWeight())
                : !ir::is_routing(&op) && llvm::all_of(op.getOperands(), is_repeatable)))
        repeatable.insert(&op);
      if (!result.whole_region.contains(&op)) continue;
      for (const mlir::Value operand : op.getOperands()) {
        const Placement placement = state(operand).placement;
        if (!is_repeatable(operand))
          result.gathered[operand] = {samples_in(operand, placement), placement.is_replicated()};
      }
    }
  }

  void visit(ir::InputOp input) { states_[input] = {Placement::along(0, kSampleCount), true}; }
  void visit(ir::ConstantOp constant) { states_[constant] = {.from_data_alone = true}; }
  void visit(ir::ReadOp read) {
    states_[read] = {.from_data_alone = fixed_buffers_.contains(read.getWeight())};
  }

  void visit(ir::RandomOp random) {
    states_[random] = {has_samples(random) ? kUnrelated : Placement(), true};
    std::optional<Placement> placement = plain_placement(ir::type_of(random));
    if (!placement) return;
    if (random.getLike() && state(random.getLike()).placement.is_sharded())
      placement = state(random.getLike()).placement;
    states_[random] = {*placement, true};
    result.draws.emplace_back(random, samples_in(random, *placement).value());
  }

  /// Whether the value is an integer buffer plus a number, in a module that takes batch statistics.
  bool counts_batches(mlir::Value value) const {
    ir::OperatorCall sum = ir::made_by(value, "add");
    return sum && !is_floating(ir::type_of(value).dtype) && state(value).placement.is_replicated() &&
           sum.getOperand(0).getDefiningOp<ir::ReadOp>() &&
           normalising_modules_.contains(ir::place_of(sum.getLoc()).module);
  }

  void visit(ir::WriteOp write) {
    mlir::Value value = write.getValue();
    if (ir::OperatorCall detach = operators::made_by(value, operators::kDetaches))
      value = detach.getOperand(0);
    if (follows_region(write)) return add_to_region(write);
    // Batch norm's statistics are a micro-batch's.
    if (value.getDefiningOp<ir::BatchNormOp>() || counts_batches(value)) return;
    if (state(value).placement.is_replicated() && !state(value).from_total)
      return result.step_writes.push_back(write);
    add_to_region(write, fmt::format("changes the buffer {} once a batch", write.getWeight().str()));
  }

  void visit(ir::ReportOp report) {
    if (follows_region(report)) return add_to_region(report);
    if (state(report.getValue()).placement.is_partial()) return;
    import_whole(report->getOpOperand(0));
    result.shared_terms.push_back(&report->getOpOperand(0));
  }

  void visit(ir::PredictOp predict) {
    if (samples_in(predict.getValue(), state(predict.getValue()).placement) != SampleAxis())
      result.unpredictable.push_back(predict);
  }

  void import_whole(mlir::OpOperand& use) {
    if (state(use.get()).placement.is_unrelated()) result.imports.push_back({&use});
  }

  void visit(ir::OperatorCall call) {
    if (const std::optional<ir::CustomGradient> custom = ir::CustomGradient::of(call))
      return visit_custom_gradient(call, *custom);
    if (follows_region(call)) return add_to_region(call);
    // A first forward pass cannot add up what the backward pass makes.
    const auto is_gradient = [&](mlir::Value each) { return gradients_.contains(each); };
    if (ir::is_gradient_placeholder(call) || llvm::any_of(call.getOperands(), is_gradient))
      gradients_.insert_range(call.getResults());
    if (ir::is_gradient_placeholder(call)) return visit_placeholder(call);
    const auto any = [&](auto test) {
      return llvm::any_of(call.getOperands(), [&](mlir::Value operand) { return test(state(operand)); });
    };
    const bool from_data_alone =
        !ir::is_routing(call) && !any([](const State& each) { return !each.from_data_alone; });
    const auto hides_samples = [&](mlir::Value each) {
      return state(each).hides_samples && ir::type_of(each).elements(0) > 1;
    };
    const bool sees_samples = llvm::any_of(call.getOperands(), has_samples) ||
                              std::ranges::any_of(call.arguments(), ir::depends_on_samples);
    if (!from_data_alone && llvm::any_of(call.getOperands(), hides_samples))
      return add_to_region(call, "takes the whole batch at a fixed size");
    if (any([](const State& each) { return each.placement.is_partial() || each.from_total; }))
      return visit_function_of_sums(call, sees_samples);
    const std::optional<Flow> flow = sees_samples ? find_flow(call)
                                                  : Flow{std::vector<Placement>(call.getNumOperands()),
                                                         std::vector<Placement>(call.getNumResults())};
    if (flow && take(call, *flow, sees_samples, from_data_alone)) {
      if (mlir::isa<ir::BatchNormOp>(call)) normalising_modules_.insert(ir::place_of(call.getLoc()).module);
      return;
    }
    if (const Argument* by_frequency = call.argument("scale_grad_by_freq"); !from_data_alone) {
      return add_to_region(call, by_frequency != nullptr && by_frequency->boolean
                                     ? "has scale_grad_by_freq, which counts the tokens of the whole batch"
                                     : kMixes);
    }
    const bool hides = any([](const State& each) { return each.hides_samples; }) ||
                       (operators::has(call, operators::kReshapes) && has_samples(call.getOperand(0)) &&
                        !has_samples(call.getResult(0)));
    for (const mlir::Value each : call.getResults()) states_[each] = {kUnrelated, true, hides};
  }

  /// Each micro-batch has a term of a shared value's gradient, and all of a term's.
  Placement placement_of_gradient(mlir::Value value) const {
    const Placement own = state(value).placement;
    if (own.is_replicated()) return kPartial;
    return own.is_partial() ? Placement() : own;
  }

  void visit_placeholder(ir::OperatorCall placeholder) {
    const mlir::Value value = placeholder.getOperand(0);
    if (forced_.contains(placeholder) || state(value).placement.is_unrelated() || state(value).from_total)
      return add_to_region(placeholder, "has a backward that needs the whole batch's gradient");
    states_[placeholder.getResult(0)] = {placement_of_gradient(value)};
  }

  void visit_custom_gradient(ir::OperatorCall call, const ir::CustomGradient& custom) {
    std::vector<mlir::OpOperand*> in_full;
    bool fits = !follows_region(call);
    for (const auto [index, input] : llvm::enumerate(custom.inputs)) {
      const Placement wanted = placement_of_gradient(input);
      const Placement given = state(custom.gradients[index]).placement;
      if (wanted.is_partial() && given.is_replicated()) {
        in_full.push_back(&call->getOpOperand(custom.gradients.getBeginOperandIndex() + index));
      } else {
        fits = fits && given == wanted;
      }
    }
    if (fits) {
      llvm::append_range(result.shared_terms, in_full);
      for (const auto [each, output] : llvm::zip(call.getResults(), custom.outputs))
        states_[each] = {state(output).placement};
      return;
    }
    for (const mlir::Value placeholder : custom.placeholders) {
      if (!state(placeholder).is_in_region()) misplaced.insert(placeholder.getDefiningOp());
    }
    add_to_region(call);
  }

  std::optional<Flow> find_flow(ir::OperatorCall call) const {
    // What depends on the data alone can be had in any layout, so the other operands decide.
    const auto say = [&](mlir::Value operand) {
      return has_samples(operand)
                 ? 1 + int(state(operand).placement.is_sharded()) + int(!state(operand).from_data_alone)
                 : 0;
    };
    if (llvm::none_of(call.getOperands(), has_samples)) return spread(call);
    const mlir::Value leader =
        *llvm::max_element(call.getOperands(), [&](mlir::Value a, mlir::Value b) { return say(a) < say(b); });
    const Placement own = state(leader).placement;
    const std::optional<Placement> placement = own.is_sharded() ? own : plain_placement(ir::type_of(leader));
    if (!placement) return std::nullopt;
    const bool only_sizes_vary = std::ranges::none_of(call.arguments(), ir::depends_on_samples) ||
                                 operators::of(call).shape_argument != nullptr ||
                                 operators::has(call, operators::kTiles | operators::kNamesSizes);
    std::optional<Flow> flow =
        only_sizes_vary ? samples::follow(call, leader, *placement, kSomeSamples) : std::nullopt;
    return flow ? flow : sharding::follow_pieces(call, leader, *placement);
  }

  /// Sets the results' states, if the operands can be had as `flow` wants them.
  bool take(ir::OperatorCall call, const Flow& flow, bool sees_samples, bool from_data_alone) {
    const auto agrees = [](mlir::Value value, const Placement& placement) {
      return placement.is_sharded() ? samples_in(value, placement).has_value() : !has_samples(value);
    };
    std::vector<Import> imports;
    for (const auto [use, placement] : llvm::zip(call->getOpOperands(), flow.operands)) {
      if (flow.counter == use.getOperandNumber()) continue;
      const State own = state(use.get());
      if (!agrees(use.get(), placement)) return false;
      if (own.placement == placement) continue;
      if (!own.from_data_alone || from_data_alone) return false;
      imports.push_back({&use, samples_in(use.get(), placement)});
    }
    // The routed tokens of experts pass for replicated: nothing but their combine sees them, and that gives
    // samples again.
    const bool reduces = sees_samples && !flow.results[0].is_sharded() && !ir::is_routing(call);
    if (reduces && (!flow.results[0].is_partial() || flow.addend || from_data_alone)) return false;
    for (const auto [value, placement] : llvm::zip(call.getResults(), flow.results)) {
      if (!agrees(value, placement)) return false;
      states_[value] = {placement.is_sharded() || reduces ? placement : Placement(), from_data_alone};
    }
    for (const Import& import : imports) {
      if (import.samples) {
        result.imports.push_back(import);
      } else {
        import_whole(*import.use);
      }
    }
    return true;
  }

  bool is_partial(mlir::Value value) const { return value && state(value).placement.is_partial(); }

  void visit_function_of_sums(ir::OperatorCall call, bool sees_samples) {
    if (sees_samples) return add_to_region(call, "brings a sum over all samples back into each sample");
    const bool may_total = allows_totals_ && of_loss_.contains(call);
    if (may_total && takes_counts(call)) return;
    const bool linear = is_linear(call);
    const auto can_be_total = [&](mlir::Value each) {
      return !is_partial(each) || (may_total && is_count(each));
    };
    if (!linear && !llvm::all_of(call.getOperands(), can_be_total))
      return add_to_region(call, "is not linear in a sum over the samples");
    for (const mlir::Value each : call.getResults())
      states_[each] = {.placement = linear ? kPartial : Placement(),
                       .from_total = !linear || has_total(call)};
    for (mlir::OpOperand& use : call->getOpOperands()) import_whole(use);
    if (linear) return share_other_terms(call);
    for (mlir::OpOperand& use : call->getOpOperands()) {
      if (is_partial(use.get())) result.totals.push_back(&use);
    }
  }

  bool is_count(mlir::Value value) const {
    return is_partial(value) && !differentiable_.contains(value) && !gradients_.contains(value) &&
           !state(value).from_total;
  }

  bool has_total(ir::OperatorCall call) const {
    return llvm::any_of(call.getOperands(), [&](mlir::Value each) { return state(each).from_total; });
  }

  /// A product of two sums is linear in one, once the other is a total.
  bool takes_counts(ir::OperatorCall call) {
    if (!operators::has(call, operators::kBilinear) || call.getNumOperands() != 2 ||
        call.getOperand(0) == call.getOperand(1))
      return false;
    for (const unsigned side : {0, 1}) {
      if (!is_count(call.getOperand(side)) || !is_partial(call.getOperand(1 - side))) continue;
      result.totals.push_back(&call->getOpOperand(side));
      states_[call.getResult(0)] = {.placement = kPartial, .from_total = true};
      return true;
    }
    return false;
  }

  /// Whether the call's results are still terms of a sum over the micro-batches.
  bool is_linear(ir::OperatorCall call) const {
    const auto partial = [&](mlir::Value each) { return is_partial(each); };
    if (llvm::none_of(call.getOperands(), partial)) return false;
    if (const Argument* fill = call.argument("value"); fill != nullptr && call.operand("mask"))
      return !partial(call.operand("mask")) && llvm::is_contained({ir::integer(0), ir::real(0)}, *fill);
    if (operators::has(call, operators::kAdditive)) {
      return is_floating(ir::type_of(call.getResult(0)).dtype) &&
             (!call.operand("condition") || call.getNumOperands() == 3);
    }
    if (llvm::count_if(call.getOperands(), partial) > 1) return false;
    if (operators::has(call, operators::kBilinear | operators::kLinear)) return true;
    if (operators::has(call, operators::kScales))
      return partial(call.operand("self")) && call.argument("rounding_mode") == nullptr;
    if (operators::has(call, operators::kConverts)) return is_floating(ir::type_of(call.getResult(0)).dtype);
    return ir::is_view(call);
  }

  void share_other_terms(ir::OperatorCall call) {
    if (!operators::has(call, operators::kAdditive)) return;
    for (mlir::OpOperand& use : call->getOpOperands().drop_front(call.operand("condition") ? 1 : 0)) {
      if (!is_partial(use.get())) result.shared_terms.push_back(&use);
    }
    if (call.getNumOperands() == 1 && call.argument("other") != nullptr)
      result.shared_numbers.push_back(call);
  }

  bool allows_totals_;
  const llvm::DenseSet<mlir::Operation*>& forced_;
  llvm::DenseSet<mlir::Value> differentiable_;
  llvm::DenseSet<mlir::Value> gradients_;
  llvm::DenseSet<mlir::Operation*> of_loss_;
  llvm::StringSet<> normalising_modules_;
  llvm::StringSet<> fixed_buffers_;
  llvm::DenseMap<mlir::Value, State> states_;
};

}  // namespace

bool reports_loss(mlir::Operation* op) {
  auto report = mlir::dyn_cast<ir::ReportOp>(op);
  return report && report.getMetric() == "loss";
}

Separation analyse(mlir::ModuleOp module) {
  llvm::DenseSet<mlir::Operation*> forced;
  for (bool allows_totals = true;;) {
    const Analysis analysis(module, allows_totals, forced);
    const Separation& found = analysis.result;
    // One first pass cannot find the totals and also what follows from them.
    if (!found.totals.empty() && llvm::any_of(llvm::make_first_range(found.whole_region), reports_loss)) {
      allows_totals = false;
    } else if (analysis.misplaced.empty()) {
      return found;
    }
    forced.insert(analysis.misplaced.begin(), analysis.misplaced.end());
  }
}

}  // namespace baton::samples
