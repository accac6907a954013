#include "runtime/app/job/job.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/app/job/batch_sizes.h"
#include "runtime/app/job/job_data.h"
#include "runtime/app/job/short_batch.h"
#include "runtime/app/job/stored_optimizer.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"
#include "runtime/base/names/names.h"
#include "runtime/io/data/data_check.h"
#include "runtime/io/report/progress.h"
#include "runtime/io/safetensors/safetensors.h"
#include "runtime/io/weights/given_quantization.h"
#include "runtime/program/artifact/eval_program.h"

namespace baton {

namespace {

SampleOrder::Settings order_of(const Dataset& data, const Program& program, const RunOptions& options) {
  if (const std::optional<std::int64_t> batches = options.fed_batches) {
    const std::int64_t most = kEndless / 2 / program.batch_size;
    return {(*batches == 0 ? most : std::min(*batches, most)) * program.batch_size, program.batch_size};
  }
  const double share = options.eval ? 0 : options.val_split.value_or(0);
  const std::int64_t held_out = std::llround(share * static_cast<double>(data.samples()));
  if (share > 0 && (held_out == 0 || held_out == data.samples())) {
    throw UserError(fmt::format("--val-split {} of {} samples leaves none to {} on", share, data.samples(),
                                held_out == 0 ? "validate" : "train"),
                    "pass another share");
  }
  return {data.samples() - held_out, program.batch_size, options.drop_last && !options.eval,
          !options.no_shuffle,       options.seed,       held_out};
}

void check_last_batch(const Program& program, std::int64_t samples, bool trains, const std::string& of,
                      const std::string& help) {
  const std::int64_t last = samples % program.batch_size;
  const std::string obstacle = last == 0 ? "" : what_bars_batch(program, last, trains);
  if (obstacle.empty()) return;
  throw UserError(fmt::format("the last batch of {} would have {} of {} samples\n  {}", of, last,
                              program.batch_size, obstacle),
                  help);
}

void check_pattern(const Program& program, std::string_view flag, const std::string& pattern,
                   bool must_train) {
  auto matched =
      program.weights | std::views::filter([&](const Weight& weight) { return weight.matches(pattern); });
  if (!matched.empty() &&
      (!must_train || std::ranges::count(matched, WeightRole::trained, &Weight::role) > 0))
    return;
  const auto names = std::views::transform(program.weights, &Weight::name);
  if (const auto miss = miss_by_letter_case(flag, pattern, {names.begin(), names.end()});
      miss && matched.empty())
    throw UserError(*miss, "spell it as the model does");
  throw UserError(
      fmt::format("{} '{}' matches no {}parameter", flag, pattern, matched.empty() ? "" : "trained "),
      "`baton inspect --weights` lists their names; * stands for any text, as in '*.bias'");
}

void check_predictions(const Job& job) {
  const std::filesystem::path& file = job.options.predictions;
  if (operand_types(job.eval_program(), Instruction::Opcode::predict).empty()) {
    throw UserError("the model has no output to predict",
                    "return the tensor that the loss is computed from too, with the samples first");
  }
  check_distinct(file, {job.options.data});
  check_distinct(file, {job.options.init_from.begin(), job.options.init_from.end()});
  (void)AtomicFile(file);
}

}  // namespace

Job::Job(Artifact compiled, RunOptions flags)
    : artifact(std::move(compiled)),
      options(with_optimizer(std::move(flags), artifact)),
      data(open_training_data(artifact, options)),
      order(order_of(data, artifact.program(), options)) {
  open_given_weights();
  if (!options.val_data.empty() && !options.eval) validation_data = open_validation_data(options, data);
  if (options.eval || validation_data || order.held_out > 0) open_eval_program();
  check_last_batch(eval_program(), std::ssize(validation_samples()), /*trains=*/false,
                   "the samples to evaluate",
                   "give whole batches, or export the model with a dynamic batch axis");
  if (options.eval) return;
  if (!options.commanded && std::ranges::count(program().weights, WeightRole::trained, &Weight::role) == 0)
    throw UserError("the artifact has no backward pass",
                    "compile it without --forward-only, or use `baton eval`");
  if (order.steps_per_epoch() == 0) {
    throw UserError(fmt::format("{} has {} samples, which is less than one batch of {}",
                                options.data.string(), order.samples, order.batch_size),
                    "leave out --drop-last, or compile with a smaller --batch-size");
  }
  if (options.fed_batches == 0) {
    steps = kEndless;
  } else if (__builtin_mul_overflow(options.epochs.value_or(1), order.steps_per_epoch(), &steps)) {
    throw UserError("--epochs gives more steps than can be counted", "pass a smaller number");
  }
  steps = options.steps.value_or(steps);
  if (!order.drop_last && steps >= order.steps_per_epoch()) {
    check_last_batch(program(), order.samples, /*trains=*/true, options.data.string(),
                     "pass --drop-last to leave it out");
  }
  for (const std::string& pattern : options.no_decay) check_pattern(program(), "--no-decay", pattern, false);
  for (const std::string& group : options.groups)
    check_pattern(program(), "--group", parse_group(group).pattern, true);
}

void Job::open_given_weights() {
  const Program& compiled = artifact.program();
  if (options.init_from.empty()) return refuse_meta_weights(compiled.weights);
  given.emplace(options.init_from, compiled.weights, needs_of(compiled));
  check_quantization(*given, /*trains=*/!options.eval, writes_model_folder() && !options.eval);
  if (std::ranges::equal(given->weights(), compiled.weights, {}, &Weight::is_meta, &Weight::is_meta)) return;
  program_.emplace(compiled).weights = given->weights();
}

void Job::open_eval_program() {
  eval_artifact = eval_program_of(artifact);
  if (!eval_artifact) return;
  const std::vector<int> shared = shared_weights(eval_program(), program());
  const std::vector<Need> needs = needs_of(eval_program());
  for (std::size_t index = 0; index < shared.size(); ++index) {
    const int other = shared[index];
    const bool is_given =
        other >= 0 && (!program().weights[other].is_meta || (given && given->find(other) != nullptr));
    if (!eval_program().weights[index].is_meta || needs[index] == Need::unread || is_given) continue;
    throw UserError(fmt::format("in eval() mode the model reads '{}', which has no values",
                                eval_program().weights[index].name),
                    "give them with --init-from");
  }
}

WeightSource Job::initial_weights() const {
  const WeightSource from_elements = quantizing(
      [this](int weight, std::int64_t first, const at::Tensor& into) {
        const StoredWeight* tensor = given ? given->find(weight) : nullptr;
        tensor != nullptr ? tensor->read(first, into) : artifact.weight(weight).read(first, into);
      },
      program().weights);
  return [this, from_elements](int weight, std::int64_t first, const at::Tensor& into) {
    const Weight& declared = program().weights[weight];
    const StoredWeight* tensor = given && asks_for_packed(declared, into) ? given->find(weight) : nullptr;
    tensor != nullptr && tensor->quantization() ? tensor->read_packed(declared.quantization, first, into)
                                                : from_elements(weight, first, into);
  };
}

std::vector<std::int64_t> Job::validation_samples() const {
  if (validation_is_fed()) return {};
  if (!options.eval && !validation_data)
    return order.held_out == 0 ? std::vector<std::int64_t>() : SampleOrder(order).held_out_samples();
  std::vector<std::int64_t> samples(validation_data ? validation_data->samples() : data.samples());
  std::iota(samples.begin(), samples.end(), 0);
  return samples;
}

bool Job::validates_after(std::int64_t step, std::int64_t epoch, bool ends_epoch) const {
  const bool is_last = ends_with_loader() ? ends_epoch && epoch == options.epochs.value_or(1) : step == steps;
  return validates() && (is_last || (options.val_every ? step % *options.val_every == 0 : ends_epoch));
}

void Job::check_files() const {
  check_data(data, program());
  if (validation_data || eval_artifact) check_data(validation_data ? *validation_data : data, eval_program());
  check_batch_sizes(*this);
  if (!options.predictions.empty()) check_predictions(*this);
  for (const Weight& weight : program().weights) {
    if (weight.role != WeightRole::constant) check_savable(weight.name, weight.type.dtype);
  }
  if (given) given->check_tied_copies();
  artifact.verify();
}

UpdateOptions Job::update_options() const {
  UpdateOptions result = optimizer_options(options, artifact);
  result.schedule = {decay_named(options.lr_schedule).value(), options.warmup, steps,
                     options.decay_every.value_or(order.steps_per_epoch()), options.decay_factor};
  result.clip_norm = options.clip_norm;
  result.statistics_every = options.commanded ? 0 : options.log_every;
  return result;
}

std::vector<FileStamp> Job::mapped_files() const {
  std::vector<FileStamp> files = data.files();
  if (validation_data) std::ranges::copy(validation_data->files(), std::back_inserter(files));
  if (given) std::ranges::move(given->stamps(), std::back_inserter(files));
  return files;
}

}  // namespace baton
