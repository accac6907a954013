#include "passes/loss/find_loss.h"

#include <llvm/ADT/StringExtras.h>

#include "compiler/ir/build.h"
#include "compiler/ir/dependence.h"
#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr const char* kNotScalar = "not a scalar";
constexpr const char* kNoGradient = "has no gradient: it is detached, or depends on no trained weight";

struct Output {
  std::string name;
  mlir::Value value;
  /// Empty for a candidate.
  std::string objection;
};

struct Choice {
  const Output* output;
  std::string reason;
};

std::vector<Output> outputs_of(mlir::ModuleOp module) {
  mlir::func::FuncOp step = ir::step_function(module);
  const llvm::DenseSet<mlir::Value> differentiable = ir::differentiable_values(module);
  std::vector<Output> outputs;
  for (const auto [index, value] : llvm::enumerate(step.front().getTerminator()->getOperands())) {
    const auto name = step.getResultAttrOfType<mlir::StringAttr>(index, ir::kOutputName);
    Output& output = outputs.emplace_back(Output{name ? name.str() : std::to_string(index), value});
    const TensorType& type = ir::type_of(value);
    if (type.has_samples() || type.elements(0) != 1) {
      output.objection = kNotScalar;
    } else if (!differentiable.contains(value) || is_complex(type.dtype)) {
      output.objection = kNoGradient;
    }
  }
  return outputs;
}

std::string table_of(const std::vector<Output>& outputs) {
  std::size_t width = 0;
  for (const Output& output : outputs) width = std::max(width, output.name.size());
  std::string table;
  for (const Output& output : outputs) {
    table +=
        fmt::format("\n  {:<{}}  {:<12} {}", output.name, width, to_string(ir::type_of(output.value)),
                    output.objection.empty() ? ir::describe(output.value.getDefiningOp()) : output.objection);
  }
  return table;
}

Choice named_by_user(const std::vector<Output>& outputs, const std::string& name) {
  auto found = std::ranges::find(outputs, name, &Output::name);
  std::size_t index = 0;
  if (found == outputs.end() && !llvm::StringRef(name).getAsInteger(10, index) && index < outputs.size()) {
    found = outputs.begin() + index;
  }
  if (found == outputs.end()) {
    throw UserError(fmt::format("the model has no output '{}'{}", name, table_of(outputs)),
                    "pass one of these to --loss-output");
  }
  if (!found->objection.empty()) {
    throw UserError(fmt::format("the output '{}' cannot be the loss{}", name, table_of(outputs)),
                    "pass a scalar with a gradient to --loss-output");
  }
  return {&*found, "chosen by --loss-output"};
}

[[noreturn]] void refuse_without_candidate(const std::vector<Output>& outputs) {
  const bool has_scalar = std::ranges::count(outputs, kNoGradient, &Output::objection) > 0;
  throw UserError(fmt::format("none of the model's outputs can be the loss{}", table_of(outputs)),
                  has_scalar
                      ? "return the loss without detach(), item() or no_grad, and leave a weight unfrozen; "
                        "or add one with --loss"
                      : "add one with --loss, such as --loss cross_entropy, or return the loss from forward");
}

bool is_called_loss(const Output* output) {
  return output->name == "loss" || output->name.ends_with(".loss");
}

Choice infer(const std::vector<Output>& outputs) {
  std::vector<const Output*> left;
  for (const Output& output : outputs) {
    // Training on another scalar would be a silent surprise.
    if (is_called_loss(&output) && output.objection == kNoGradient) refuse_without_candidate(outputs);
    const auto same = [&](const Output* other) { return other->value == output.value; };
    if (output.objection.empty() && std::ranges::none_of(left, same)) left.push_back(&output);
  }
  if (left.empty()) refuse_without_candidate(outputs);
  if (left.size() == 1) return {left[0], "the only scalar that depends on the weights"};
  for (const Output& output : outputs) {
    if (output.name == "loss" && output.objection.empty()) return {&output, "it is called loss"};
  }
  if (std::ranges::count_if(left, is_called_loss) == 1)
    return {*std::ranges::find_if(left, is_called_loss), "it is called loss"};

  std::map<const Output*, llvm::DenseSet<mlir::Operation*>> sources;
  for (const Output* output : left) sources[output] = ir::sources_of(output->value);
  std::erase_if(left, [&](const Output* part) {
    mlir::Operation* maker = part->value.getDefiningOp();
    return std::ranges::any_of(sources, [&](const auto& total) {
      return total.first->value.getDefiningOp() != maker && total.second.contains(maker);
    });
  });
  if (left.size() == 1) return {left[0], "the other scalars are parts of it"};
  const auto ignores_data = [&](const Output* output) {
    return llvm::none_of(sources[output], llvm::IsaPred<ir::InputOp>);
  };
  if (!std::ranges::all_of(left, ignores_data)) std::erase_if(left, ignores_data);
  if (left.size() == 1) return {left[0], "the only total that depends on the data"};

  std::vector<std::string> flags;
  flags.reserve(left.size());
  for (const Output* output : left) flags.push_back("--loss-output " + output->name);
  throw UserError("cannot tell which output is the loss" + table_of(outputs),
                  fmt::format("pass {}, or return their sum", fmt::join(flags, " or ")));
}

/// `metrics.jsonl` has keys of its own, and a position alone says little.
std::string logged_name(const std::string& output) {
  const bool taken = llvm::is_contained({"step", "epoch", "loss", "lr", "loss_scale"}, output);
  return taken || output.empty() || !llvm::isAlpha(output[0]) || output.starts_with("val_")
             ? "output_" + output
             : output;
}

/// The later passes place an operation by the reports that it leads to. The runtime shows no metric with a
/// `$`.
void report_sum(mlir::OpBuilder& builder, const Output& output) {
  const mlir::Location place = output.value.getLoc();
  const ir::CallArguments arguments({ir::build_convert(builder, place, output.value, DType::f32)},
                                    {Argument()});
  const mlir::Type scalar = ir::ValueType::get(builder.getContext(), TensorType());
  builder.create<ir::ReportOp>(place, "$" + output.name,
                               arguments.build(builder, place, "sum", scalar).getResult(0));
}

/// Other scalars are logged. Unless it `predicts`, a tensor is offered only if the loss needs it anyway.
void offer_other_outputs(mlir::OpBuilder& builder, const std::vector<Output>& outputs, const Output* loss,
                         bool predicts) {
  const auto needed = loss != nullptr ? ir::sources_of(loss->value) : llvm::DenseSet<mlir::Operation*>();
  llvm::DenseSet<mlir::Value> seen;
  if (loss != nullptr) seen.insert(loss->value);
  for (const Output& output : outputs) {
    const TensorType& type = ir::type_of(output.value);
    if ((!seen.insert(output.value).second && (!predicts || &output == loss)) || is_complex(type.dtype))
      continue;
    if (output.objection != kNotScalar) {
      builder.create<ir::ReportOp>(output.value.getLoc(), logged_name(output.name),
                                   is_floating(type.dtype) ? output.value
                                                           : ir::build_convert(builder, output.value.getLoc(),
                                                                               output.value, DType::f64));
    } else if (predicts || (is_floating(type.dtype) && needed.contains(output.value.getDefiningOp()))) {
      if (!needed.contains(output.value.getDefiningOp())) report_sum(builder, output);
      const mlir::OpBuilder::InsertionGuard guard(builder);
      builder.setInsertionPointAfterValue(output.value);
      builder.create<ir::PredictOp>(output.value.getLoc(), logged_name(output.name), output.value);
    }
  }
}

void report_loss(mlir::OpBuilder& builder, mlir::ModuleOp module, const Choice& choice, std::size_t outputs) {
  const auto& [loss, reason] = choice;
  if (!module->hasAttr(ir::kLossChoice)) {
    const std::string which =
        outputs == 1 ? "the model's output" : fmt::format("output {} of {}", loss->name, outputs);
    module->setAttr(ir::kLossChoice, builder.getStringAttr(fmt::format("{}: {}", which, reason)));
  }
  module->setAttr(ir::kLossOutput, builder.getStringAttr(loss->name));
  mlir::Value value = loss->value;
  // Half precision would round the sum over micro-batches, and overflow with a loss scale.
  if (is_half(ir::type_of(value).dtype))
    value = ir::build_convert(builder, value.getLoc(), value, DType::f32);
  builder.create<ir::ReportOp>(value.getLoc(), "loss", value);
}

std::optional<Choice> infer_if_any(const std::vector<Output>& outputs) {
  const auto called_loss = std::ranges::find(outputs, "loss", &Output::name);
  if (called_loss != outputs.end() && called_loss->objection != kNotScalar)
    return Choice{&*called_loss, "it is called loss"};
  try {
    return infer(outputs);
  } catch (const UserError&) {
    return std::nullopt;
  }
}

}  // namespace

void find_loss(mlir::ModuleOp module, const std::optional<std::string>& loss_output, bool predicts) {
  const std::vector<Output> outputs = outputs_of(module);
  std::optional<Choice> choice;
  if (loss_output && !module->hasAttr(ir::kLossChoice)) {
    choice = named_by_user(outputs, *loss_output);
  } else {
    choice = predicts ? infer_if_any(outputs) : infer(outputs);
  }

  mlir::func::FuncOp step = ir::step_function(module);
  mlir::Operation* end = step.front().getTerminator();
  mlir::OpBuilder builder(end);
  if (choice) report_loss(builder, module, *choice, outputs.size());
  offer_other_outputs(builder, outputs, choice ? choice->output : nullptr, predicts);
  end->setOperands({});
  step.removeResAttrsAttr();
  ir::update_signature(step);
  ir::erase_dead_code(step.front());
}

}  // namespace baton
