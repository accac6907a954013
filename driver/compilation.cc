#include "driver/compilation.h"

#include <fmt/format.h>
#include <llvm/TargetParser/Host.h>
#include <mlir/IR/Verifier.h>

#include <stdexcept>

#include "compiler/ir/constants.h"
#include "compiler/ir/location.h"
#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "driver/arrays.h"
#include "driver/export_losses.h"
#include "driver/guards.h"
#include "driver/launches.h"
#include "driver/padding.h"
#include "driver/presence_masks.h"
#include "driver/rank_limits.h"
#include "driver/summarise.h"
#include "driver/tracing.h"
#include "driver/warnings.h"
#include "passes/codegen/generate.h"
#include "passes/distribute/proof.h"
#include "passes/layout/batch_limits.h"
#include "passes/layout/grids.h"
#include "passes/partition/block_costs.h"
#include "runtime/base/error/user_error.h"
#include "runtime/io/data/batches.h"
#include "runtime/io/data/length_check.h"
#include "runtime/io/weights/given_quantization.h"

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

Cutting cutting_for(const CompileOptions& options) {
  const LayoutRequest& layout = options.layout;
  if (layout.cuts_batch()) return Cutting::always;
  return options.batch_size == 1 || (layout.microbatches && !layout.devices) ? Cutting::never
                                                                             : Cutting::if_cheap;
}

bool may_cut_sequences(const LayoutRequest& layout, const std::map<std::string, TensorType>& arrays) {
  return layout.context_parallel > 1 || layout.sequence_chunks > 1 ||
         std::ranges::any_of(std::views::values(arrays), [&](const TensorType& type) {
           return type.shape.size() > 1 && !open_sequence_degrees(layout, type.shape[1].at(0), {}).empty();
         });
}

void check_loss_settings(const CompileOptions& options) {
  if (options.loss == "cross_entropy") return;
  if (options.loss_settings.class_axis && options.loss != "nll")
    throw UserError("--class-axis is a setting of --loss cross_entropy and nll", "pass one, or leave it out");
  const bool smooths = options.loss_settings.label_smoothing.has_value();
  if (!smooths && (!options.loss_settings.ignore_index || options.loss == "nll")) return;
  throw UserError(fmt::format("{} is a setting of --loss cross_entropy",
                              smooths ? "--label-smoothing" : "--ignore-index"),
                  "pass that loss, or set it in the model's own");
}

}  // namespace

void check_gpu_settings(const CompileOptions& options) {
  if (options.device == "cuda" || (options.gpu_kernels != true && options.fused_dropout != true)) return;
  throw UserError(
      fmt::format("{} is for GPUs", options.gpu_kernels == true ? "--gpu-kernels" : "--fused-dropout"),
      "pass --device cuda, or leave it out");
}

Compilation::Compilation(const CompileOptions& options) : options_(options), display_(options.quiet) {
  check_loss_settings(options);
  check_gpu_settings(options);
  if (options.reading.max_length < 1 && options.reading.max_length)
    throw UserError(fmt::format("--max-length cannot be {}", *options.reading.max_length),
                    "pass a number from 1");
  display_.show("opening the data");
  if (!options.data.empty()) data_.emplace(options.data, options.reading);
  trace_ = {.arrays = array_types(data_, options.inputs, options.reading.max_length),
            .batch_size = options.batch_size,
            .loss = options.loss,
            .loss_settings = options.loss_settings,
            .loss_output = options.loss_output,
            .precision = options.precision,
            .device = options.device};
  trace_.generalizes_one_sample = may_cut_sequences(options.layout, trace_.arrays);
  pipeline_.options = {
      .freeze = options.freeze,
      .loss_output = options.loss_output,
      .forward_only = options.forward_only,
      .predicts = options.predicts,
      .cutting = cutting_for(options),
      .masters = !options.no_masters,
      .quantize = options.quantize,
      .drops_tokens = !options.keep_tokens,
      .is_for_gpu = options.device == "cuda",
      .generates_kernels = options.codegen && (options.device != "cuda" || options.gpu_kernels != false),
      .fused_dropout = options.fused_dropout.value_or(options.device == "cuda"),
      .split_at = options.split_at,
      .layout = options.layout,
      .costs = cost_model(options)};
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

void Compilation::trace() {
  LengthRequest lengths{.fixed = options_.fixed_length,
                        .slots = slots_by_mask(options_.presence_masks, trace_.arrays)};
  std::optional<Dataset> validation;
  if (data_) {
    lengths.data = {&*data_};
    // Its classes would be numbered as the training data's, and images and tables have one size.
    if (!options_.validation_data.empty() && data_->classes().empty() && data_->columns().empty())
      lengths.data.push_back(&validation.emplace(options_.validation_data, options_.reading));
  }
  if (!data_) check_usual_batches(*model_, trace_, nullptr);
  module_ = data_ ? trace_with_fitting_types(context_, *model_, lengths, trace_, summary_.notes)
                  : trace_model(context_, *model_, trace_, summary_.notes);
  if (!options_.trust_export) refuse_export_losses(*module_, *model_, options_.freeze);
  declare_padding(*module_, lengths, options_, summary_.notes);
  if (data_) check_lengths(*data_, ir::declared_inputs(*module_));
  for (const std::string& mask : std::views::keys(lengths.slots))
    gated_[mask] = weights_gated_by(*module_, mask);
  pipeline_.module = *module_;
  pipeline_.options.modules = model_->modules();
  if (data_) pipeline_.options.sample_batches = [this] { return sample_batches(); };
}

std::vector<tokens::Batch> Compilation::sample_batches() const {
  std::vector<Input> inputs = ir::declared_inputs(*module_);
  std::vector<tokens::Batch> batches;
  for (const std::vector<std::int64_t>& samples : pick_batches(data_->samples(), options_.batch_size)) {
    std::vector<std::int64_t> lengths = padded_lengths(*data_, inputs, samples);
    for (const Factor& length : lengths_of(inputs))
      lengths[length.number] = std::max(lengths[length.number], length.least);
    batches.push_back(
        {std::ssize(samples), lengths, [this, inputs, samples, lengths](const std::string& array) {
           return gather_input(*data_, *std::ranges::find(inputs, array, &Input::name), samples, lengths);
         }});
  }
  return batches;
}

void Compilation::run_phase(std::string_view phase) {
  if (phase == "trace") trace();
  if (phase == "loss") find_quantized_weights();
  if (phase == "outline") check_compilable(pipeline_.layout.grid.replicas, ir::tensor_parallel_of(*module_));
  pipeline_.run_phase(phase);
  if (phase == "trace") std::ranges::for_each(warnings_about(*module_, *model_, options_.freeze), warn);
  if (phase == "tensor") std::ranges::for_each(warnings_about_split(*module_, costs().device), warn);
  if (phase == "positions") llvm::append_range(summary_.notes, pipeline_.token_notes);
  if (phase == "autodiff" && costs().table) match_cost_table();
  if (phase != "plan") return;
  for (const std::string& metric : pipeline_.unlogged)
    summary_.notes.push_back(fmt::format(
        "'{}' is not logged, since it mixes the samples and every rank would have to hold too much for it",
        metric));
  summarise_layout(pipeline_.layout, options_.layout, costs(), summary_);
  pipeline_.layout.module = nullptr;
}

void Compilation::find_quantized_weights() {
  const std::vector<Weight> weights = ir::declared_weights(*module_);
  const auto& stored = pipeline_.options.stored_quantizations =
      stored_quantizations(options_.init_from, weights);
  for (const Weight& weight : weights) {
    if (stored.contains(weight.name) && !options_.forward_only)
      refuse_training_quantized(weight, stored.at(weight.name).format);
  }
}

void Compilation::match_cost_table() {
  const mlir::OwningOpRef<mlir::ModuleOp> measured = pipeline_.again_with({}, 1);
  const Blocks blocks(*measured);
  for (int block = 0; block < blocks.count(); ++block) {
    if (costs().table->operations.contains(signature_of(blocks, block))) continue;
    throw UserError(fmt::format("{} is the cost table of another model: it has no time for {}",
                                options_.costs.string(), ir::describe(blocks.anchor(block))),
                    kProfileAgain);
  }
  calibrate(pipeline_.options.costs, blocks);
}

Emitted Compilation::finish() {
  run_through(kCompilerPhases.back());
  display_.show("emit");
  Emitted emitted = emit_program(*module_);
  Program& program = emitted.program;
  program.device = options_.device;
  program.shard = pipeline_.layout.arrangement.shard;
  program.guards = guards_of(*model_, trace_);
  for (Input& input : program.inputs) {
    for (const auto [index, weight] : llvm::enumerate(program.weights)) {
      if (weight.role == WeightRole::trained && gated_[input.name].contains(weight.name))
        input.gated_weights.push_back(static_cast<int>(index));
    }
  }
  program.least_microbatch_size = batch_limits(*module_).least_samples;
  if (module()->hasAttr(ir::kFixedBatch))
    program.whole_batches_only = "the model file was exported at one fixed batch size";
  summarise_program(program, *model_, summary_);
  if (pipeline_.options.generates_kernels) {
    display_.show("generating kernels");
    const InstructionSet own =
        llvm::sys::getHostCPUFeatures().lookup("avx512vl") ? InstructionSet::avx512 : InstructionSet::avx2;
    kernel_listing_ = program.is_for_gpu() ? generate_gpu_kernels(*module_, program)
                                           : generate_kernels(*module_, program, options_.cpu.value_or(own));
  }
  if (program.is_for_gpu()) {
    const std::vector<Launch> launches = launches_of(*module_, program);
    summarise_launches(launches, program.microbatches, summary_);
    kernel_listing_.insert(0, launches_text(launches) + "\n");
  }
  if (const std::optional<std::string> fault = find_fault(program))
    throw std::logic_error("the ranks' programs failed their proof: " + *fault);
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
