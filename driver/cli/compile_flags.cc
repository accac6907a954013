#include "driver/cli/compile_flags.h"

#include <fmt/format.h>

#include <ranges>

#include "passes/layout/amounts.h"
#include "passes/plan/planner.h"
#include "runtime/app/cli/run_flags.h"
#include "runtime/app/cli/values.h"
#include "runtime/app/job/flag_table.h"

namespace baton {
namespace {

constexpr int kMostRanks = 1 << 16;
constexpr int kMostMicrobatches = 1 << 16;
constexpr int kMostSamples = 1 << 30;

constexpr int kMostSequenceParts = 1 << 10;

CLI::Validator from_one_to(int most) {
  return {[most](std::string& text) {
            const std::string fault = whole_number()(text);
            return fault.empty() ? CLI::Range(1, most)(text) : fault;
          },
          ""};
}

/// An option whose values are the keys of `choices`.
template <typename Target, typename Choice>
CLI::Option* add_choice(CLI::App& command, const std::string& name, Target& target,
                        const std::vector<std::pair<std::string, Choice>>& choices, const std::string& help) {
  const auto keys = std::views::keys(choices);
  const auto choose = [&target, choices](const std::string& key) {
    target = std::ranges::find(choices, key, &std::pair<std::string, Choice>::first)->second;
  };
  return command.add_option_function<std::string>(name, choose, help)
      ->check(CLI::IsMember(std::vector<std::string>(keys.begin(), keys.end())))
      ->type_name("");
}

void add_model_flags(CLI::App& command, CompileOptions& options) {
  command.option_defaults()->group("Model");
  command.add_option("--batch-size", options.batch_size, "Samples in one optimizer step, over all replicas")
      ->transform(from_one_to(kMostSamples))
      ->capture_default_str();
  command.add_option("--loss", options.loss, "Adds a loss that compares the output with the array 'target'")
      ->check(CLI::IsMember({"cross_entropy", "nll", "mse", "l1", "bce", "bce_with_logits"}))
      ->type_name("");
  command
      .add_option("--ignore-index", options.loss_settings.ignore_index,
                  "The label that cross_entropy and nll leave out; by default -100")
      ->transform(whole_number())
      ->type_name("N");
  command
      .add_option("--label-smoothing", options.loss_settings.label_smoothing,
                  "The share that cross_entropy spreads over all classes; by default 0")
      ->transform(real_number())
      ->check(CLI::Range(0.0, 1.0).description(""))
      ->type_name("X");
  add_choice<std::optional<int>, int>(
      command, "--class-axis", options.loss_settings.class_axis, {{"1", 1}, {"last", -1}},
      "The axis of the logits that has the classes; by default the one that fits the labels");
  command
      .add_option("--loss-output", options.loss_output,
                  "Says which output is the loss, or which --loss takes; by default Baton finds it")
      ->type_name("NAME|INDEX");
  command
      .add_option("--freeze", options.freeze,
                  "Leaves the parameters or modules that match untrained; may be repeated")
      ->allow_extra_args(false)
      ->type_name("PATTERN");
  add_choice<QuantizedFormat, QuantizedFormat>(
      command, "--quantize", options.quantize,
      {{"nf4", QuantizedFormat::nf4}, {"int8", QuantizedFormat::int8}},
      "Keeps the frozen weights of linear layers and experts in that form, but not embeddings or the head");
  command
      .add_option("--eval-model", options.eval_model,
                  "The same model as exported in eval() mode, for validation and evaluation")
      ->type_name("FILE");
  command.add_option("--no-eval", options.no_eval, "Makes the artifact refuse evaluation, with this reason")
      ->type_name("TEXT");
  command.add_flag(
      "--forward-only", options.predicts,
      "Compiles only for `baton eval`: with every output, no backward pass, and no need of a loss");
  command.add_option("--optimizer-trace", options.optimizer_trace)->group("");
  command.add_option("--optimizer-states", options.layout.optimizer_states)->group("");
  command.add_option("--optimizer-state", options.optimizer_state)->group("");
  command.add_flag("--trust-export", options.trust_export,
                   "Trains what the file holds, despite signs that its export has lost something");
  command.add_flag("--fixed-length", options.fixed_length,
                   "Pads every batch to the longest sample of all, for a model that takes only one length");
  command
      .add_option(
          "--pad-token", options.pad_token,
          "What short samples of input_ids are padded with; by default their embedding's padding_idx, or 0")
      ->transform(whole_number())
      ->type_name("ID");
  command
      .add_option("--presence-mask", options.presence_masks,
                  "A boolean array that marks which of up to N slots of a sample are filled, as with images. "
                  "Weights that only those use are not updated in a step without any; may be repeated")
      ->allow_extra_args(false)
      ->type_name("ARRAY=N");
  command.add_flag("--keep-positions", options.keep_tokens,
                   "Also computes the tokens that cannot reach the loss");
}

void add_layout_flags(CLI::App& command, CompileOptions& options) {
  LayoutRequest& layout = options.layout;
  command.option_defaults()->group("Layout");
  command
      .add_option("--stages", layout.stages,
                  "Stages of the pipeline; by default one more than the cuts named")
      ->transform(from_one_to(kMostRanks));
  command
      .add_option("--split-at", options.split_at,
                  "Cuts before each module, or after PATH:end; Baton places the other cuts")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("PATH,...");
  command
      .add_option("--chunks", layout.chunks,
                  "Pieces of the model on each stage; by default what the schedule needs")
      ->transform(from_one_to(kMostRanks));
  command
      .add_option("--microbatches", layout.microbatches,
                  "Micro-batches of each replica in one step; by default Baton chooses")
      ->transform(from_one_to(kMostMicrobatches));
  command.add_option("--schedule", layout.schedule, "The order of work in the pipeline")
      ->check(CLI::IsMember(schedule_names()))
      ->type_name("")
      ->capture_default_str();
  command.add_option("--replicas", layout.replicas, "Data-parallel copies of every stage, or of each")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->transform(from_one_to(kMostRanks))
      ->type_name("R,...")
      ->default_str("1");
  command
      .add_option("--tensor-parallel", layout.tensor_parallel,
                  "Ranks that split the weights of each replica of a stage")
      ->transform(from_one_to(kMostRanks))
      ->type_name("T")
      ->default_str("1");
  command
      .add_option("--expert-parallel", layout.expert_parallel,
                  "Replicas of a stage over which each layer's experts are sharded")
      ->transform(from_one_to(kMostRanks))
      ->type_name("E")
      ->default_str("1");
  command
      .add_option("--context-parallel", layout.context_parallel,
                  "Ranks that each take a part of every sequence of a replica")
      ->transform(from_one_to(kMostSequenceParts))
      ->type_name("C")
      ->default_str("1");
  command
      .add_option("--sequence-chunks", layout.sequence_chunks,
                  "Consecutive pieces in which each micro-batch's sequences pass through the pipeline")
      ->transform(from_one_to(kMostSequenceParts))
      ->type_name("K")
      ->default_str("1");
  add_choice<std::optional<Statistics>, Statistics>(
      command, "--batch-norm", layout.statistics,
      {{"whole", Statistics::whole}, {"microbatch", Statistics::microbatch}},
      "The samples that batch norm takes its statistics from")
      ->default_str("whole");
  command
      .add_option("--devices", layout.devices,
                  "Ranks in all; Baton then chooses stages, replicas, sharding, and how to split tensors, "
                  "experts and sequences")
      ->transform(from_one_to(kMostRanks));
  command
      .add_option("--devices-per-node", options.devices_per_node,
                  "Numbers the ranks so that the heaviest traffic stays within a node; 8 for GPUs")
      ->transform(from_one_to(kMostRanks));
}

void add_memory_flags(CLI::App& command, LayoutRequest& layout) {
  command.option_defaults()->group("Memory");
  const auto set_memory = [&layout](const std::string& text) {
    layout.memory = parse_bytes(text);
    if (!layout.memory)
      throw CLI::ValidationError("--memory", fmt::format("'{}' is no size such as 512MiB or 2GiB", text));
  };
  command
      .add_option_function<std::string>("--memory", set_memory,
                                        "What one rank's tensors may take, such as 2GiB; by default no limit")
      ->type_name("SIZE");
  add_choice<Recompute, Recompute>(
      command, "--recompute", layout.recompute,
      {{"none", Recompute::none}, {"full", Recompute::full}, {"auto", Recompute::automatic}},
      "Computes activations again instead of keeping them; auto does so to meet --memory")
      ->default_str("auto");
  add_choice<std::optional<Sharding>, Sharding>(
      command, "--shard", layout.shard,
      {{"none", Sharding::none},
       {"optimizer", Sharding::optimizer},
       {"gradients", Sharding::gradients},
       {"full", Sharding::full}},
      "What the replicas split among them; each includes those before it")
      ->default_str("none");
}

void add_device_flags(CLI::App& command, CompileOptions& options) {
  command.option_defaults()->group("Device");
  command.add_option("--device", options.device, "What the ranks run on")
      ->check(CLI::IsMember({"cpu", "cuda"}))
      ->type_name("")
      ->capture_default_str();
  add_choice<DType, DType>(command, "--precision", options.precision,
                           {{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}},
                           "Computes as under torch.autocast, with float32 master weights")
      ->default_str("fp32");
  command.add_flag("--no-masters", options.no_masters,
                   "Updates weights that are stored in bf16 or fp16 in that type, without float32 masters");
  add_choice<std::optional<InstructionSet>, InstructionSet>(
      command, "--cpu", options.cpu, {{"avx2", InstructionSet::avx2}, {"avx512", InstructionSet::avx512}},
      "The instructions of the generated kernels; by default the best of this machine");
  const auto add_default_of_gpus = [&](std::optional<bool>& value, const char* on, const char* off,
                                       const char* help) {
    CLI::Option* usual =
        command.add_flag_callback(on, [&value] { value = true; }, "The default with --device cuda");
    command.add_flag_callback(off, [&value] { value = false; }, help)->excludes(usual);
  };
  add_default_of_gpus(options.gpu_kernels, "--gpu-kernels", "--no-gpu-kernels",
                      "Generates no kernels for GPUs");
  add_default_of_gpus(
      options.fused_dropout, "--fused-dropout", "--exact-dropout",
      "On GPUs, keeps attention's dropout the same on every layout, which flash attention's is not");
  command
      .add_option("--device-description", options.device_description,
                  "The device's speeds: a100, h100, h200 or a JSON file; by default one core, or a100")
      ->type_name("NAME|FILE");
  command.add_option("--costs", options.costs, "Plans with the times that `baton profile` measured")
      ->type_name("FILE");
}

}  // namespace

void add_compile_flags(CLI::App& command, CompileOptions& options) {
  const std::string group = command.option_defaults()->get_group();
  command.add_option("model", options.model, "A TorchScript, ONNX or torch.export file")
      ->required()
      ->type_name("FILE");
  add_model_flags(command, options);
  add_layout_flags(command, options);
  add_memory_flags(command, options.layout);
  add_device_flags(command, options);
  command.option_defaults()->group(group);
}

void add_planning_flags(CLI::App& command, CompileOptions& options, RunOptions& run) {
  add_run_flags(command, run, {"Data"});
  command.add_option("--val-data", run.val_data, "Makes room for the longest sample of this data too")
      ->type_name("PATH")
      ->group("Data");
  command.add_flag("--no-codegen", run.no_codegen, "Generates no kernels")->group("Device");
  command
      .add_option("--input", options.inputs,
                  "Declares an array without --data, such as 'x=f32[n,3,32,32]', or 'x=i64[n,l]' for any "
                  "length; may be repeated")
      ->allow_extra_args(false)
      ->type_name("NAME=TYPE[DIMS]")
      ->group("Model");
  command.preparse_callback([&run](std::size_t /*arguments*/) { run.optimizer = "adamw"; });
  command
      .add_option("--optimizer", run.optimizer,
                  "The optimizer whose state the plan makes room for; `run` may use any")
      ->check(CLI::IsMember({"sgd", "adam", "adamw", "muon", "adafactor"}))
      ->type_name("")
      ->default_str("adamw")
      ->group("Memory");
  command.add_option("--momentum", run.momentum, "With sgd, makes room for the momentum")
      ->transform(real_number())
      ->group("Memory");
}

std::string compile_config_text(const CLI::App& command) {
  static const std::set<std::string> groups = {"Model", "Layout", "Memory", "Device"};
  // `run` has these too, or takes the data in their place.
  static const std::set<std::string> others = {"--optimizer", "--momentum", "--no-codegen", "--input"};
  std::string text;
  for (const CLI::Option* option : command.get_options()) {
    // Like the model's own file, these are no settings.
    if (option->get_name() == "--eval-model" || option->get_name() == "--no-eval") continue;
    if (groups.contains(option->get_group()) && !others.contains(option->get_name()))
      text += config_line(option->get_name(), option->results());
  }
  return text;
}

void plan_for_run(CompileOptions& options, const RunOptions& run) {
  options.data = run.data;
  options.validation_data = run.val_data;
  options.reading = run.reading;
  options.init_from = run.init_from;
  options.codegen = !run.no_codegen;
  options.quiet = run.quiet;
  options.layout.ranks_meet = run.clip_norm.has_value();
  if (run.optimizer == "sgd" || (run.optimizer.empty() && options.optimizer_trace.empty()))
    options.layout.optimizer_states = run.momentum.value_or(0) != 0 ? 1 : 0;
  if (run.optimizer == "adafactor") options.layout.optimizer_states = 0;
}

}  // namespace baton
