#include "runtime/app/training/training.h"

#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <cstdio>

#include "runtime/app/job/job_warnings.h"
#include "runtime/app/job/run_files.h"
#include "runtime/app/training/commands.h"
#include "runtime/app/training/eval_loop.h"
#include "runtime/app/training/reporter.h"
#include "runtime/app/training/saver.h"
#include "runtime/app/training/step_loop.h"
#include "runtime/base/error/user_error.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/step/collect.h"
#include "runtime/engine/step/evaluator.h"
#include "runtime/engine/step/memory_use.h"
#include "runtime/engine/step/saving.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {
namespace {

std::optional<Checkpoint> checkpoint_of(const Job& job, std::int64_t step, int rank) {
  if (step == 0) return std::nullopt;
  Checkpoint checkpoint(CheckpointStore(job.options.out).path_of(step));
  const Program& program = job.program();
  checkpoint.check_base(program.weights, Roles(program).fixed_weights_of(program, rank),
                        job.initial_weights());
  return checkpoint;
}

Loader loader_of(std::unique_ptr<BatchSource> source, const RankLoop& loop, const RunOptions& options) {
  return {std::move(source), loop, {.seed = options.seed, .use_generated_kernels = !options.no_codegen}};
}

/// Returns the samples, or nothing if it was told to stop.
std::optional<std::int64_t> evaluate_all(Evaluator& evaluator, Loader loader,
                                         const std::function<bool(std::int64_t)>& may_begin) {
  std::int64_t samples = 0;
  while (std::optional<Step> batch = loader.next()) {
    if (!may_begin(batch->number)) return std::nullopt;
    samples += batch->samples;
    evaluator.evaluate(std::move(*batch));
  }
  return loader.source().is_cut_short() ? std::nullopt : std::optional(samples);
}

class Training final : StepHooks, Commands::Handler {
 public:
  Training(const Job& job, std::int64_t resumed_step, Transport& transport, c10::Device device, Pulse& pulse,
           Caller& caller, FileWatch& files)
      : job_(job),
        options_(job.options),
        pulse_(pulse),
        caller_(caller),
        files_(files),
        store_(options_.out),
        state_(job, checkpoint_of(job, resumed_step, transport.rank()), transport, device),
        loop_(state_.loop()),
        trainer_(state_.trainer()),
        saver_(job, resumed_step, loop_, trainer_, state_.source(), pulse, caller),
        commands_(caller, *this),
        step_(resumed_step),
        validated_step_(resumed_step),
        last_traced_(options_.trace.empty() ? 0 : resumed_step + most_traced_steps(job.program())) {
    if (transport.rank() == 0) reporter_.emplace(job, loop_.roles().metrics, resumed_step + 1);
    if (reporter_) reporter_->describe_data();
    if (!state_.altered().empty()) saver_.change([&] { return state_.altered(); });
    // Only one copy of a script may have a callback.
    const at::Tensor watchers = at::full({1}, caller.watches() ? 1.0 : 0.0, device);
    if (caller.callers().first_said) loop_.sum_over_all_ranks(watchers);
    is_watched_ = watchers.item<double>() > 0;
  }

  std::string run() {
    try {
      train();
      if (interrupted_) return stop();
      pause("end");
      write_result();
      return "";
    } catch (const PeerLost&) {
      throw;
    } catch (const NotFinite& error) {
      saver_.take_back(error.step());
      saver_.rescue();
      throw;
    } catch (const std::exception&) {
      saver_.rescue();
      throw;
    }
  }

 private:
  void train() {
    const std::filesystem::path checkpoint = store_.path_of(step_);
    pause("start");
    Loader loader =
        loader_of(caller_.training_batches(step_, checkpoint, [this] { pause("loader"); }), loop_, options_);
    if (step_ > 0) {
      caller_.tell_checkpoint(checkpoint);
      say("going on from " + checkpoint.string());
      position_.epoch = trainer_.patience().due_in_epoch;
      if (position_.epoch > 0 && job_.validates()) validate();
    }
    train_steps(loop_, trainer_, loader, step_, *this);
    interrupted_ |= loader.source().is_cut_short();
    // The loader may have ended before --steps.
    if (!interrupted_ && validated_step_ < step_ && job_.validates()) validate();
    if (options_.save_every || has_saved_by_clock_ || interrupted_) saver_.save();
    if (!options_.trace.empty()) save_trace(loop_, spans_, options_.trace);
  }

  std::string stop() const {
    caller_.tell_stopped(step_);
    if (step_ == 0) return "stopped before the first step\n";
    return fmt::format("\nstopped after step {}, and saved {}\ngo on with --resume\n", step_,
                       store_.path_of(step_).string());
  }

  void write_result() {
    if (step_ < job_.steps && is_out_of_patience())
      say(fmt::format("stopped early: the last {} validations were no better than the best",
                      *options_.patience));

    const RankTotals own{trainer_.busy_share(), trainer_.peak_state_bytes(),
                         peak_tensor_bytes(loop_.device())};
    const std::vector<RankTotals> totals = collect_records(loop_, own);
    const std::filesystem::path result =
        options_.out / (job_.writes_model_folder() ? kModelFolder : kWeightsFile);
    if (job_.writes_model_folder()) {
      save_weights(loop_, checked_source(),
                   [&] { return ModelWriter(result, *job_.given, metadata_of(preparation_of(job_.data))); });
    } else {
      write_weights(result);
    }
    caller_.tell_result(result.filename());
    if (reporter_) reporter_->summarise(totals);
    say("wrote " + result.string());
    // If rank 0 cannot write, the others must still be there to save a checkpoint.
    loop_.sum_over_all_ranks(at::zeros({1}, loop_.device()));
    await_device(loop_.device());
  }

  bool is_out_of_patience() {
    return options_.patience && trainer_.patience().validations_since_best >= *options_.patience;
  }

  bool may_begin(std::int64_t step) override {
    if ((step > job_.steps && !job_.ends_with_loader()) || is_out_of_patience() || has_ended()) return false;
    interrupted_ = interrupted_ || !pulse_.may_begin(step);
    return !interrupted_;
  }

  bool has_ended() const {
    return job_.ends_with_loader() && position_.ends_epoch && position_.epoch == options_.epochs.value_or(1);
  }

  std::vector<Span>* before(const Step& step) override {
    return step.number <= last_traced_ ? &spans_ : nullptr;
  }

  bool before_update() override {
    files_.check();
    return saver_.is_due();
  }

  bool after_update(std::int64_t step, const Position& position) override {
    step_ = step;
    position_ = position;
    trainer_.patience().due_in_epoch = is_validation_due() ? position.epoch : 0;
    saver_.note_finished(step_, position_);
    return is_validation_due() || is_watched_;
  }

  bool is_validation_due() const {
    return job_.validates_after(step_, position_.epoch, position_.ends_epoch);
  }

  void after(const StepReport& report) override {
    if (reporter_) caller_.tell_figures(step_, position_.epoch, reporter_->record(report, position_.epoch));
    if (is_watched_) pause("step");
    if (is_validation_due()) validate();
    has_saved_by_clock_ |= report.wants_checkpoint;
    if (report.wants_checkpoint || (options_.save_every && step_ % *options_.save_every == 0)) saver_.save();
  }

  RankState& state() override { return state_; }
  std::int64_t step() const override { return step_; }

  nlohmann::json carry_out(const nlohmann::json& command) override {
    saver_.change(
        [&] { return state_.write(command.at("write").get<std::string>(), command.at("states"), step_); });
    return nullptr;
  }

  void pause(const std::string& occasion) {
    if (!caller_.line()) return;
    const nlohmann::json command = commands_.pause(occasion);
    if (command.contains("groups")) command.at("groups").get_to(trainer_.optimizer().groups());
    if (!command.at("go")) pulse_.ask_to_stop();
  }

  void validate() {
    const std::unique_ptr<EvalLoop> apart =
        job_.eval_artifact ? EvalLoop::beside(state_, job_, options_.out) : nullptr;
    RankLoop& loop = apart ? apart->loop() : loop_;
    Evaluator evaluator(loop);
    validated_step_ = step_;
    if (!evaluate_all(evaluator,
                      loader_of(caller_.validation_batches([this] { pause("loader"); }), loop, options_),
                      [](std::int64_t /*batch*/) { return true; })) {
      interrupted_ = true;
      return;
    }
    files_.check();
    const bool is_best = trainer_.patience().after_validation(evaluator.means().front().second);
    if (is_best) write_weights(options_.out / kBestWeightsFile);
    saver_.note_finished(step_, position_);
    if (reporter_) {
      caller_.tell_figures(step_, position_.epoch,
                           reporter_->record_validation(step_, position_.epoch, evaluator.means(), is_best));
    }
    if (is_watched_) pause("validation");
  }

  /// The weights that never change come from files that may.
  WeightSource checked_source() {
    return [this](int weight, std::int64_t first, const at::Tensor& into) {
      state_.source()(weight, first, into);
      files_.check();
    };
  }

  void write_weights(const std::filesystem::path& file) {
    Metadata metadata = metadata_of(preparation_of(job_.data));
    if (options_.only_trained && job_.given) metadata[kNeedsBase] = "true";
    std::vector<bool> changed = loop_.roles().changing;
    for (const int weight : state_.altered()) changed[weight] = true;
    save_weights(loop_, checked_source(), [&] {
      return ModelWriter(file, job_.program().weights, metadata,
                         options_.only_trained ? std::optional(changed) : std::nullopt);
    });
  }

  void say(const std::string& line) {
    if (reporter_) reporter_->say(line);
  }

  const Job& job_;
  const RunOptions& options_;
  Pulse& pulse_;
  Caller& caller_;
  FileWatch& files_;
  CheckpointStore store_;
  RankState state_;
  RankLoop& loop_;
  std::optional<Reporter> reporter_;
  Trainer& trainer_;
  Saver saver_;
  Commands commands_;
  std::vector<Span> spans_;
  std::int64_t step_;
  Position position_;
  std::int64_t validated_step_;
  std::int64_t last_traced_;
  bool is_watched_ = false;
  bool interrupted_ = false;
  bool has_saved_by_clock_ = false;
};

std::string evaluate_rank(const Job& job, Transport& transport, c10::Device device, Pulse& pulse,
                          Caller& caller, FileWatch& files) {
  EvalLoop evaluation(job, transport, device, job.initial_weights());
  RankLoop& loop = evaluation.loop();
  const std::filesystem::path& file = job.options.predictions;
  Evaluator evaluator(loop, !file.empty(), job.options.fed_samples.value_or(job.data.samples()));
  const std::optional<std::int64_t> samples =
      evaluate_all(evaluator, loader_of(caller.validation_batches(), loop, job.options),
                   std::bind_front(&Pulse::may_begin, &pulse));
  if (!samples) return "stopped before all samples were evaluated\n";
  files.check();
  caller.tell_figures(0, 0, evaluator.means());
  if (transport.rank() != 0) return "";
  for (const auto& [name, value] : job.given ? job.given->preparation() : Settings()) {
    if (name.starts_with("--") && preparation_of(job.data)[name] == value)
      fmt::print("as in training: {} {}\n", name, value);
  }
  fmt::print("{} samples  {}\n", *samples, figures_text(evaluator.means()));
  if (file.empty()) return "";
  write_safetensors(file, evaluator.predictions());
  fmt::print("wrote {}\n", file.string());
  return "";
}

}  // namespace

std::string train_rank(const Job& job, std::int64_t resumed_step, Transport& transport, c10::Device device,
                       Pulse& pulse, const Callers& callers, bool watches_files, const PrepareJob& prepare) {
  FileWatch files(watches_files ? job.mapped_files() : std::vector<FileStamp>());
  Caller caller(job, callers, transport.rank());
  if (transport.rank() == 0) std::ranges::for_each(warnings_about(job), warn);
  if (job.options.eval) return evaluate_rank(job, transport, device, pulse, caller, files);
  if (!job.options.commanded)
    return Training(job, resumed_step, transport, device, pulse, caller, files).run();
  serve_engine(job, transport, device, caller, prepare);
  return "";
}

}  // namespace baton
