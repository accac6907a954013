#include "api/baton.h"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>
#include <fmt/format.h>

#include <map>
#include <mutex>
#include <thread>

#include "driver/cli/command_line.h"
#include "runtime/app/training/step_loop.h"
#include "runtime/base/error/user_error.h"
#include "runtime/engine/step/collect.h"
#include "runtime/engine/step/saving.h"
#include "runtime/engine/transport/blocking.h"
#include "runtime/io/weights/packing.h"
#include "runtime/program/artifact/artifact.h"
#include "runtime/program/torch_types.h"

namespace baton::api {
namespace {

class TensorBatch final : public Batch {
 public:
  explicit TensorBatch(const Program& program) : program_(program) {
    for (const Input& input : program.inputs)
      tensors_.push_back(at::zeros(input.type.sizes(program.batch_size), to_torch(input.type.dtype)));
  }

  std::int64_t capacity() const override { return program_.batch_size; }
  std::span<float> floats(const std::string& input) override { return elements<float>(input); }
  std::span<std::int64_t> integers(const std::string& input) override {
    return elements<std::int64_t>(input);
  }
  std::span<std::byte> bytes(const std::string& input) override {
    return {static_cast<std::byte*>(named(input).mutable_data_ptr()), named(input).nbytes()};
  }

  baton::Batch first_samples(std::int64_t step, std::int64_t samples) const {
    const bool is_short = samples < capacity();
    if (samples < 0 || samples > capacity() || (is_short && !program_.whole_batches_only.empty())) {
      throw UserError(fmt::format("the data source gave {} samples for a batch of {}", samples, capacity()),
                      "give a whole batch, or 0 at the end");
    }
    Source source;
    for (std::size_t input = 0; input < tensors_.size(); ++input)
      source.arrays[program_.inputs[input].name] =
          stored_array({Stored::of(tensors_[input].narrow(0, 0, samples))});
    return checked_batch(program_, step,
                         Dataset(fmt::format("the batch of step {}", step), std::move(source), {}),
                         /*trains=*/true);
  }

 private:
  const at::Tensor& named(const std::string& name) const {
    const auto input = std::ranges::find(program_.inputs, name, &Input::name);
    if (input == program_.inputs.end())
      throw UserError(fmt::format("the model reads no input '{}'", name), "use the names of --input");
    return tensors_[input - program_.inputs.begin()];
  }

  template <typename Element>
  std::span<Element> elements(const std::string& input) const {
    return {named(input).mutable_data_ptr<Element>(), static_cast<std::size_t>(named(input).numel())};
  }

  const Program& program_;
  std::vector<at::Tensor> tensors_;
};

/// The first rank to reach a step asks the source, and the last lets go of its batch.
class SharedBatches {
 public:
  SharedBatches(const Program& program, const DataSource& source) : program_(program), source_(source) {}

  std::optional<baton::Batch> take(std::int64_t step) {
    const std::scoped_lock lock(callers_turn_);
    if (step > asked_) {
      std::optional<baton::Batch>& batch = open_[step].first;
      note_failure_of([&] {
        TensorBatch room(program_);
        if (const std::int64_t samples = source_(step, room); samples != 0)
          batch = room.first_samples(step, samples);
      });
      asked_ = step;
    }
    auto& [batch, takers] = open_.at(step);
    return ++takers < program_.ranks.size() ? batch : std::move(open_.extract(step).mapped().first);
  }

  /// The first exception ends the batches, so that all ranks stop after the same step.
  void call_back(const std::function<void()>& function) {
    const std::scoped_lock lock(callers_turn_);
    note_failure_of(function);
  }
  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void note_failure_of(const std::function<void()>& function) {
    try {
      if (!failure_) function();
    } catch (...) {
      failure_ = std::current_exception();
    }
  }

  const Program& program_;
  const DataSource& source_;
  std::mutex callers_turn_;
  std::exception_ptr failure_;
  std::int64_t asked_ = 0;
  std::map<std::int64_t, std::pair<std::optional<baton::Batch>, std::size_t>> open_;
};

class RanksBatches final : public BatchSource {
 public:
  explicit RanksBatches(SharedBatches& shared) : shared_(shared) {}

  std::optional<baton::Batch> next() override { return shared_.take(++step_); }

 private:
  SharedBatches& shared_;
  std::int64_t step_ = 0;
};

class Reporting final : public StepHooks {
 public:
  Reporting(RankLoop& loop, Trainer& trainer, SharedBatches& batches,
            const std::function<void(const StepResult&)>& on_step)
      : loop_(loop), trainer_(trainer), batches_(batches), on_step_(on_step) {}

  void after(const StepReport& report) override {
    finished_ = FinishedStep::of(report.step, loop_, trainer_);
    if (on_step_ && !report.metrics.empty())
      batches_.call_back([&] { on_step_({report.step, report.metrics.front()}); });
  }
  const FinishedStep& finished() const { return finished_; }

 private:
  RankLoop& loop_;
  Trainer& trainer_;
  SharedBatches& batches_;
  const std::function<void(const StepResult&)>& on_step_;
  FinishedStep finished_;
};

void with_help(const std::function<void()>& work) {
  try {
    work();
  } catch (const UserError& error) {
    throw std::runtime_error(fmt::format("{}\nhelp: {}", error.what(), error.help()));
  }
}

UpdateOptions update_options(const TrainingOptions& options) {
  static const std::map<Optimizer, OptimizerKind> kinds = {{Optimizer::sgd, OptimizerKind::sgd},
                                                           {Optimizer::adam, OptimizerKind::adam},
                                                           {Optimizer::adamw, OptimizerKind::adamw}};
  return {.optimizer = {.kind = kinds.at(options.optimizer),
                        .momentum = options.momentum,
                        .weight_decay = options.weight_decay},
          .learning_rate = options.learning_rate,
          .clip_norm = options.clip_norm};
}

}  // namespace

void compile(const std::vector<std::string>& words) {
  std::vector<const char*> arguments = {"baton", "compile"};
  for (const std::string& word : words) arguments.push_back(word.c_str());
  with_help([&] { carry_out_command_line(static_cast<int>(arguments.size()), arguments.data()); });
}

void train(const std::filesystem::path& artifact, const TrainingOptions& options, const DataSource& source,
           const std::function<void(const StepResult&)>& on_step) {
  with_help([&] {
    const Artifact compiled(artifact);
    const Program& program = compiled.program();
    if (program.device != "cpu")
      throw UserError("a program's own threads train only on the CPU", "start `baton run` for GPUs");
    const auto ranks = static_cast<int>(program.ranks.size());
    if (std::ranges::any_of(program.weights, &Weight::is_meta))
      throw UserError("the model was exported on the meta device, so it has no weights",
                      "start `baton run` with --init-from");
    compiled.verify();
    const WeightSource initial =
        quantizing([&](int weight, std::int64_t first,
                       const at::Tensor& into) { compiled.weight(weight).read(first, into); },
                   program.weights);
    SharedBatches batches(program, source);
    std::mutex faults_turn;
    std::optional<NotFinite> not_finite;
    run_ranks_as_threads(ranks, [&](Transport& transport) {
      at::set_num_threads(std::max(1, static_cast<int>(std::thread::hardware_concurrency()) / ranks));
      RankLoop loop(program, transport, c10::kCPU, initial);
      Trainer trainer(loop, update_options(options));
      Loader loader(std::make_unique<RanksBatches>(batches), loop, {.seed = options.seed});
      Reporting hooks(loop, trainer, batches, on_step);
      try {
        train_steps(loop, trainer, loader, 0, hooks);
      } catch (const NotFinite& error) {
        const std::scoped_lock lock(faults_turn);
        if (!not_finite || error.order() < not_finite->order()) not_finite = error;
      }
      if (hooks.finished().number == 0) return;
      for (const auto& [buffer, value] : hooks.finished().buffers)
        loop.keeper().store().values[buffer] = value;
      if (!options.weights.empty())
        save_weights(loop, initial, [&] { return ModelWriter(options.weights, program.weights); });
    });
    batches.rethrow_failure();
    if (not_finite) throw NotFinite(*not_finite);
  });
}

}  // namespace baton::api
