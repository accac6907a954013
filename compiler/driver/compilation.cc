#include "compiler/driver/compilation.h"

#include <fmt/format.h>
#include <llvm/TargetParser/Host.h>
#include <mlir/IR/Verifier.h>

#include <stdexcept>

#include "compiler/driver/arrays.h"
#include "compiler/driver/summarise.h"
#include "compiler/driver/tracing.h"
#include "compiler/driver/warnings.h"
#include "compiler/ir/constants.h"
#include "compiler/ir/location.h"
#include "compiler/ir/structure.h"
#include "passes/autodiff/differentiate.h"
#include "passes/codegen/generate.h"
#include "passes/distribute/placement.h"
#include "passes/distribute/proof.h"
#include "passes/freeze/freeze.h"
#include "passes/layout/batch_limits.h"
#include "passes/loss/find_loss.h"
#include "passes/partition/cuts.h"
#include "passes/partition/outline.h"
#include "passes/precision/weight_types.h"
#include "passes/rows/generalize_rows.h"
#include "passes/rows/separate_rows.h"
#include "passes/simplify/simplify.h"
#include "runtime/error/user_error.h"

namespace baton {
namespace {

constexpr const char* kProfileAgain =
    "run `baton profile` on this model, with the same data, loss and --device";

void verify_after(mlir::ModuleOp module, std::string_view phase) {
  std::string faults;
  const mlir::ScopedDiagnosticHandler collector(module.getContext(), [&](const mlir::Diagnostic& fault) {
    faults += fmt::format("\n  {}: {}", ir::describe(ir::place_of(fault.getLocation())), fault.str());
  });
  if (mlir::failed(mlir::verify(module)))
    throw std::logic_error(fmt::format("the {} phase left invalid IR{}", phase, faults));
}

CostModel cost_model(const CompileOptions& options) {
  CostModel costs{.device = default_description(options.device)};
  if (!options.device_description.empty())
    costs.device = find_description(options.device_description, costs.device);
  if (options.devices_per_node) costs.device.devices_per_node = options.devices_per_node;
  if (options.costs.empty()) return costs;
  costs.table = read_cost_table(options.costs);
  if (costs.table->device != options.device) {
    throw UserError(fmt::format("{} was measured on {}, but --device is {}", options.costs.string(),
                                costs.table->device, options.device),
                    kProfileAgain);
  }
  return costs;
}

void check_loss_settings(const CompileOptions& options) {
  if (options.loss == "cross_entropy") return;
  const bool smooths = options.loss_settings.label_smoothing.has_value();
  if (!smooths && (!options.loss_settings.ignore_index || options.loss == "nll")) return;
  throw UserError(fmt::format("{} is a setting of --loss cross_entropy",
                              smooths ? "--label-smoothing" : "--ignore-index"),
                  "pass that loss, or set it in the model's own");
}

}  // namespace

Compilation::Compilation(const CompileOptions& options) : options_(options), display_(options.quiet) {
  check_loss_settings(options);
  display_.show("opening the data");
  if (!options.data.empty()) data_.emplace(options.data, options.reading);
  trace_ = {.arrays = array_types(data_, options.inputs),
            .batch_size = options.batch_size,
            .loss = options.loss,
            .loss_settings = options.loss_settings,
            .loss_output = options.loss_output,
            .precision = options.precision,
            .device = options.device};
  costs_ = cost_model(options);
  display_.show("reading the model");
  model_ = load_model(options.model);
  if (data_) {
    for (const ModelInput& input : model_->inputs()) data_->refuse_if_unusable(input.name);
    if (options.loss) data_->refuse_if_unusable("target");
  }
  ir::load_dialects(context_);
}

void Compilation::run_through(std::string_view phase) {
  const std::size_t last = std::ranges::find(kCompilerPhases, phase) - kCompilerPhases.begin();
  for (; phases_done_ <= last; ++phases_done_) {
    display_.show(kCompilerPhases.at(phases_done_));
    run_phase(kCompilerPhases.at(phases_done_));
    verify_after(*module_, kCompilerPhases.at(phases_done_));
  }
  display_.show(nullptr);
}

void Compilation::run_phase(std::string_view phase) {
  if (phase == "trace") {
    module_ = data_ ? trace_with_fitting_types(context_, *model_, trace_, summary_.notes)
                    : trace_model(context_, *model_, trace_, summary_.notes);
    frozen_ = freeze(*module_, options_.freeze);
    std::ranges::for_each(warnings_about(*module_, *model_, options_.freeze), warn);
  } else if (phase == "loss") {
    find_loss(*module_, options_.loss_output);
  } else if (phase == "simplify") {
    simplify(*module_);
    generalize_rows(*module_);
  } else if (phase == "rows") {
    for (const std::string& metric : separate_rows(*module_, options_.layout.cuts_batch())) {
      summary_.notes.push_back(
          fmt::format("'{}' is not logged, since it is no sum or mean over the rows", metric));
    }
  } else if (phase == "autodiff") {
    assign_weight_types(*module_, !options_.no_masters);
    differentiate(*module_);
    simplify(*module_);
    prepare_planning();
  } else if (phase == "plan") {
    plan();
  } else if (phase == "outline") {
    outline_stages(*module_);
  } else {
    const std::optional<int> per_node = costs_.device.devices_per_node;
    distribute(*module_, per_node ? place_ranks(*module_, arrangement_.replicas, *per_node)
                                  : Grid{.replicas = arrangement_.replicas});
  }
}

void Compilation::prepare_planning() {
  mark_named_cuts(*module_, options_.split_at, model_->modules());
  if (!costs_.table) return;
  const Units units(*module_);
  for (int unit = 0; unit < units.count(); ++unit) {
    if (costs_.table->operations.contains(signature_of(units, unit))) continue;
    throw UserError(fmt::format("{} is the cost table of another model: it has no time for {}",
                                options_.costs.string(), ir::describe(units.anchor(unit))),
                    kProfileAgain);
  }
}

void Compilation::plan() {
  Layout layout = choose_layout(*module_, costs_, options_.layout);
  summarise_layout(layout, costs_.device, summary_);
  summary_.measured_costs = costs_.table.has_value();
  summary_.optimizer_states = options_.layout.optimizer_states;
  arrangement_ = layout.arrangement;
  module_ = std::move(layout.module);
}

Emitted Compilation::finish() {
  run_through(kCompilerPhases.back());
  display_.show("emit");
  Emitted emitted = emit_program(*module_);
  Program& program = emitted.program;
  program.device = options_.device;
  program.shard = arrangement_.shard;
  program.least_microbatch_rows = batch_limits(*module_).least_rows;
  if (module()->hasAttr(ir::kFixedBatch))
    program.whole_batches_only = "the model file was exported at one fixed batch size";
  if (const std::optional<std::string> fault = find_fault(program)) {
    throw std::logic_error("the ranks' programs failed their proof: " + *fault);
  }
  summarise_program(program, *model_, summary_);
  if (options_.codegen && options_.device == "cpu") {
    display_.show("generating kernels");
    const bool has_avx512 = llvm::sys::getHostCPUFeatures().lookup("avx512vl");
    kernel_listing_ = generate_kernels(
        program, options_.cpu.value_or(has_avx512 ? InstructionSet::avx512 : InstructionSet::avx2));
  }
  display_.show(nullptr);
  return emitted;
}

std::function<at::Tensor(const Weight&)> Compilation::contents(const Emitted& emitted) const {
  std::map<std::string, at::Tensor> values = {{std::string(kLossScale), at::ones({})}};
  for (const ModelWeight& weight : model_->weights()) values[weight.name] = weight.value;
  return [&emitted, values = std::move(values)](const Weight& weight) {
    const auto constant = emitted.constants.find(weight.name);
    return constant != emitted.constants.end() ? ir::contents_of(constant->second)
                                               : values.at(weight.name).detach();
  };
}

}  // namespace baton
