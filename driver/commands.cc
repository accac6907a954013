#include "driver/commands.h"

#include <ATen/Parallel.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Threading.h>
#include <malloc.h>
#include <unistd.h>

#include <climits>
#include <iostream>
#include <numeric>
#include <random>

#include "compiler/emit/listing.h"
#include "compiler/frontend/onnx/onnx_model.h"
#include "compiler/ir/structure.h"
#include "driver/arrays.h"
#include "driver/check/check.h"
#include "driver/compilation.h"
#include "driver/eval_program.h"
#include "driver/inspect/texts.h"
#include "driver/measure.h"
#include "driver/model_checksums.h"
#include "driver/plan_table.h"
#include "passes/cost/json_file.h"
#include "passes/layout/amounts.h"
#include "runtime/app/job/run_files.h"
#include "runtime/app/job/stored_optimizer.h"
#include "runtime/app/launch/device.h"
#include "runtime/app/launch/placement.h"
#include "runtime/app/launch/run.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"
#include "runtime/base/file/input_file.h"
#include "runtime/engine/kernels/buffer.h"
#include "runtime/io/data/data_check.h"
#include "runtime/io/safetensors/safetensors.h"
#include "runtime/io/weights/given_weights.h"
#include "runtime/program/artifact/artifact.h"
#include "runtime/program/artifact/eval_program.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

/// Before the slow work, and so that an output never takes the place of an input.
void check_output(const fs::path& output, const CompileOptions& options) {
  check_distinct(
      output, {options.model, options.eval_model, options.data, options.costs, options.device_description});
  const AtomicFile trial(output);
}

using Texts = std::map<std::string, std::string>;

/// For an artifact that may never be asked to evaluate.
Texts eval_texts_or_reason(const Compilation& compilation, const Program& program) {
  try {
    return eval_texts(compilation, program);
  } catch (const UserError& error) {
    warn(fmt::format("the artifact will refuse to validate, since {}", error.what()));
    return {{kNoEvalText, error.what()}};
  }
}

enum class Evaluates : std::uint8_t { never, maybe, surely };

Emitted compile_into(const fs::path& artifact, Compilation& compilation, Evaluates evaluates,
                     bool checks_data) {
  Texts texts = model_checksums(compilation);
  Emitted emitted = compilation.finish();
  if (checks_data) check_data(compilation.data().value(), emitted.program);
  if (evaluates == Evaluates::surely) texts.merge(eval_texts(compilation, emitted.program));
  if (evaluates == Evaluates::maybe) texts.merge(eval_texts_or_reason(compilation, emitted.program));
  compilation.display().show("writing the artifact");
  const Summary& summary = compilation.summary();
  texts.insert({{kSummaryText, json_text(stored_summary(summary))},
                {kKernelsText, compilation.kernel_listing()},
                {kConfigText, compilation.options().config}});
  for (const auto& [name, file] : {std::pair(kOptimizerText, compilation.options().optimizer_trace),
                                   {kOptimizerStateText, compilation.options().optimizer_state}}) {
    if (file.empty()) continue;
    const InputFile input(file, "let the Python package write it");
    input.read(0, texts[name] = std::string(input.size(), '\0'));
  }
  if (const std::optional<Dataset>& data = compilation.data()) {
    texts[kClassesText] = llvm::join(data->classes(), "\n");
    if (!data->columns().empty()) texts[kColumnsText] = json_text(data->columns());
  }
  std::vector<std::string> listings =
      chunk_listings(compilation.module(), static_cast<int>(summary.chunks.size()));
  for (int chunk = 0; chunk < std::ssize(listings); ++chunk)
    texts[chunk_text_name(chunk)] = std::move(listings[chunk]);
  write_artifact(artifact, emitted.program, texts, compilation.contents(emitted));
  compilation.display().show(nullptr);
  return emitted;
}

void print_plan(const Compilation& compilation, const Emitted& emitted) {
  std::cout << plan_text(compilation.summary(), emitted.program) << std::flush;
}

/// On the disk that is to hold the results. Under a launcher each rank compiles, so the name is its own.
fs::path scratch_file_near(const fs::path& out) {
  std::error_code ignored;
  fs::path folder = fs::absolute(out, ignored);
  while (folder.has_relative_path() && !fs::is_directory(folder, ignored)) folder = folder.parent_path();
  if (access(folder.c_str(), W_OK) != 0) {
    throw UserError(fmt::format("cannot write {}: {} is closed to you", out.string(), folder.string()),
                    "pass another --out");
  }
  return folder / fmt::format(".baton-{:08x}", std::random_device()());
}

int rank_count(const LayoutRequest& layout, std::size_t named_cuts) {
  const std::int64_t listed = std::reduce(layout.replicas.begin(), layout.replicas.end(), std::int64_t{0});
  const std::int64_t stages =
      layout.replicas.size() > 1 ? 1 : layout.stages.value_or(static_cast<int>(named_cuts) + 1);
  const std::int64_t ranks = stages * std::max<std::int64_t>(1, listed) * layout.tensor_parallel.value_or(1) *
                             layout.context_parallel.value_or(1);
  return layout.devices.value_or(static_cast<int>(std::min<std::int64_t>(ranks, INT_MAX)));
}

/// The uncut model needs all of them in memory.
void give_weights(const Model& model, const Program& program, const std::vector<std::string>& paths) {
  if (paths.empty()) return refuse_meta_weights(program.weights);
  const GivenWeights given(paths, program.weights, needs_of(program));
  given.check_tied_copies();
  std::ranges::for_each(given.warnings(), warn);
  for (const ModelWeight& weight : model.weights()) {
    const auto declared = std::ranges::find(program.weights, weight.name, &Weight::name);
    const StoredWeight* tensor = declared == program.weights.end()
                                     ? nullptr
                                     : given.find(static_cast<int>(declared - program.weights.begin()));
    if (tensor != nullptr)
      weight.value.set_data(tensor->read(0, tensor->elements()).view(tensor->sizes).to(weight.value.dtype()));
  }
}

/// The uncut model computes with what the quantized weights decode to.
void round_weights(const Model& model, const Program& program) {
  for (const ModelWeight& weight : model.weights()) {
    const auto declared = std::ranges::find(program.weights, weight.name, &Weight::name);
    if (declared == program.weights.end() || !declared->quantization) continue;
    const at::Tensor flat = weight.value.detach().reshape(-1);
    const Groups groups = quantize(
        *declared,
        [&](std::int64_t first, const at::Tensor& into) { into.copy_(flat.narrow(0, first, into.numel())); },
        0, flat.numel() / declared->quantization.group);
    weight.value.set_data(decode(declared->quantization, groups).view_as(weight.value).to(flat.dtype()));
  }
}

}  // namespace

void compile(const CompileOptions& options, const fs::path& artifact) {
  check_output(artifact, options);
  Compilation compilation(options);
  print_plan(compilation, compile_into(artifact, compilation, Evaluates::maybe, /*checks_data=*/false));
  fmt::print("wrote {} ({})\n", artifact.string(),
             bytes_text(static_cast<std::int64_t>(fs::file_size(artifact))));
}

void compile_for_run(const CompileOptions& options, const fs::path& artifact) {
  Compilation compilation(options);
  compile_into(artifact, compilation, options.forward_only ? Evaluates::surely : Evaluates::never,
               /*checks_data=*/true);
}

void print_phase(const CompileOptions& options, const std::string& phase) {
  Compilation compilation(options);
  compilation.run_through(phase);
  compilation.module().print(llvm::outs(), mlir::OpPrintingFlags().enableDebugInfo().useLocalScope());
  llvm::outs() << "\n";
}

void check_training_flags(const CompileOptions& options, const RunOptions& run_options) {
  check_run_options(run_options);
  if (run_options.nodes == 1 && !find_placement())
    check_ranks_of_one_host(rank_count(options.layout, options.split_at.size()));
  check_gpu_settings(options);
  check_device({.device = options.device}, run_options);
}

int train(const CompileOptions& options, const RunOptions& run_options,
          const std::optional<fs::path>& kept_artifact) {
  check_training_flags(options, run_options);
  if (kept_artifact) check_output(*kept_artifact, options);
  // With --only-trained, the file's frozen weights may not be those that the run was given.
  const bool copies_onnx = !run_options.eval && options.model.extension() == ".onnx" &&
                           (!run_options.only_trained || run_options.init_from.empty());
  if (copies_onnx) refuse_to_replace(run_options.out, {kTrainedOnnxFile, kTrainedOnnxData});
  RunOptions flags = run_options;
  fs::path artifact = kept_artifact.value_or(
      scratch_file_near(run_options.eval ? fs::temp_directory_path() : run_options.out));
  {
    Compilation compilation(options);
    Evaluates evaluates = kept_artifact ? Evaluates::maybe : Evaluates::never;
    if (run_options.eval || run_options.val_split || !run_options.val_data.empty())
      evaluates = Evaluates::surely;
    const Emitted emitted = compile_into(artifact, compilation, evaluates, /*checks_data=*/true);
    if (copies_onnx) flags.onnx_bytes = static_cast<std::int64_t>(fs::file_size(artifact));
    if (!run_options.quiet && !run_options.eval) print_plan(compilation, emitted);
  }
  // Without a name, the file goes away however this process ends.
  const Descriptor unnamed(kept_artifact ? -1 : open(artifact.c_str(), O_RDONLY | O_CLOEXEC));
  if (unnamed.get() >= 0) fs::remove(std::exchange(artifact, fmt::format("/proc/self/fd/{}", unnamed.get())));
  // This process waits while the ranks train, so it hands the model's memory back.
  malloc_trim(0);
  const int status = run(artifact, flags);
  if (status != 0 || !copies_onnx) return status;
  for (const fs::path& weights : written_by_a_run(flags.out, {kWeightsFile}))
    write_trained_onnx(options.model, read_safetensors(weights), flags.out / kTrainedOnnxFile);
  return status;
}

int check(CompileOptions options, const RunOptions& run_options) {
  const std::uint64_t seed = run_options.seed;
  if (std::exchange(options.fused_dropout, false) == true)
    throw UserError("the uncut model cannot repeat the random numbers of --fused-dropout",
                    "check without that flag");
  check_ranks_of_one_host(rank_count(options.layout, options.split_at.size()));
  // Both sides get a quantized checkpoint's weights decoded.
  options.init_from.clear();
  Compilation compilation(options);
  const Emitted emitted = compilation.finish();
  if (compilation.data()) check_data(*compilation.data(), emitted.program);
  give_weights(compilation.model(), emitted.program, run_options.init_from);
  round_weights(compilation.model(), emitted.program);
  print_plan(compilation, emitted);
  const TraceRequest& trace = compilation.trace_request();
  CheckRequest request;
  request.batch = sample_batch(compilation.data(), trace.arrays, emitted.program, options.batch_size, seed);
  request.trace = trace;
  request.loss_output = compilation.module()->getAttrOfType<mlir::StringAttr>(ir::kLossOutput).str();
  request.seed = seed;
  request.frozen = compilation.frozen();
  if (const auto places = compilation.module()->getAttrOfType<mlir::ArrayAttr>(ir::kFloat32Places)) {
    for (const llvm::StringRef place : places.getAsValueRange<mlir::StringAttr>())
      request.float32_places.emplace(place);
  }
  return check_gradients(compilation.model(), emitted.program, compilation.contents(emitted), request,
                         std::cout);
}

void print_plans(const CompileOptions& options, const PlanViews& views) {
  if (!views.html.empty()) check_output(views.html, options);
  Compilation compilation(options);
  compilation.run_through("autodiff");
  compilation.display().show("plan");
  const Comparison comparison =
      compare_layouts(compilation.module(), compilation.costs(), options.layout, compilation.splitting());
  compilation.display().show(nullptr);
  const PlanReport report{comparison, compilation.costs().device, options.layout.memory, views.command};
  if (!views.html.empty()) write_text_file(views.html, report.page(options.model.filename().string()));
  std::cout << (views.json ? report.json() : report.text());
}

void profile(const CompileOptions& given, std::optional<int> threads, const fs::path& table) {
  check_output(table, given);
  // The times of split operations, and those of sharded experts, are derived from those of the whole ones.
  CompileOptions options = given;
  options.layout.tensor_parallel = options.layout.expert_parallel = options.layout.context_parallel =
      options.layout.sequence_chunks = 1;
  const auto cores = static_cast<int>(llvm::hardware_concurrency().compute_thread_count());
  at::set_num_threads(
      threads.value_or(std::max(1, cores / rank_count(given.layout, options.split_at.size()))));
  Compilation compilation(options);
  compilation.run_through("autodiff");
  // As in a rank. Otherwise the times would include page faults.
  pool_tensor_memory();
  const CostTable measured = measure_costs(compilation, options);
  write_cost_table(table, measured);
  fmt::print("timed {} at {} on {}\nwrote {}\n",
             counted(std::ssize(measured.operations), "distinct operation"),
             counted(std::ssize(measured.operations.begin()->second), "sample count"),
             counted(at::get_num_threads(), "thread"), table.string());
}

}  // namespace baton
