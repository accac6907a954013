#include "runtime/app/training/engine.h"

#include <fmt/format.h>

#include "runtime/app/job/run_identity.h"
#include "runtime/app/training/commands.h"
#include "runtime/app/training/eval_loop.h"
#include "runtime/app/training/loader.h"
#include "runtime/engine/step/evaluator.h"
#include "runtime/engine/step/saving.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kGradients = "gradients.safetensors";

class OneBatch final : public BatchSource {
 public:
  explicit OneBatch(Batch batch) : batch_(std::move(batch)) {}

  std::optional<Batch> next() override { return std::exchange(batch_, std::nullopt); }

 private:
  std::optional<Batch> batch_;
};

/// A mistake that all ranks find before any of them begins, so that they can go on.
class Refusal : public UserError {
 public:
  explicit Refusal(const UserError& error) : UserError(error) {}
};

class Engine final : public Commands::Handler {
 public:
  Engine(const Job& job, Transport& transport, c10::Device device, const Caller& caller,
         const PrepareJob& prepare)
      : options_(job.options),
        transport_(transport),
        device_(device),
        caller_(caller),
        prepare_(prepare),
        state_(std::make_unique<RankState>(job, std::nullopt, transport, device)) {
    // The caller must have met all ranks before the first pause.
    collect_bytes(state_->loop(), {});
    options_.out = broadcast(state_->loop(), options_.out);
    options_.recompiled = true;
    // A first program that only goes forwards has got the default.
    options_.optimizer.clear();
    options_.learning_rate.reset();
  }

  RankState& state() override { return *state_; }
  std::int64_t step() const override { return step_; }

  json carry_out(const json& command) override {
    try {
      if (command.contains("forward")) return forward(command);
      if (command.contains("open forward")) return open_forward(command);
      if (command.contains("save")) return save(command.at("save").get<std::string>(), options_.only_trained);
      if (command.contains("wait")) {
        broadcast(state_->loop(), "");
        return nullptr;
      }
      forward_loop_.reset();
      if (command.contains("step")) return take_step(command);
      if (command.contains("open")) return open(command);
      step_ = command.value("after", step_);
      state_->write(command.at("write").get<std::string>(), command.at("states"), step_);
      return nullptr;
    } catch (const Refusal& error) {
      return {{"error", error.what()}, {"help", error.help()}};
    }
  }

 private:
  Step load(const Job& job, const RankLoop& loop, const std::string& file, bool trains) const {
    // Each batch of one update has random numbers of its own.
    constexpr std::uint64_t kSeedStride = 0x9e3779b97f4a7c15;
    std::optional<Batch> batch;
    try {
      batch = checked_batch(trains ? job.program() : job.eval_program(), step_ + 1,
                            fed_data(job, file, "the batch"), trains);
    } catch (const UserError& error) {
      throw Refusal(error);
    }
    batch->augmentation_seed =
        trains ? std::optional(SampleOrder({.seed = options_.seed}).seed_of(step_ + 1)) : std::nullopt;
    const Step pattern{.seed = options_.seed + (accumulated_ * kSeedStride),
                       .use_generated_kernels = !options_.no_codegen};
    return Loader(std::make_unique<OneBatch>(std::move(*batch)), loop, pattern).next().value();
  }

  json take_step(const json& command) {
    RankLoop& loop = state_->loop();
    Trainer& trainer = state_->trainer();
    Step batch = load(state_->job(), loop, command.at("step"), /*trains=*/true);
    command.at("groups").get_to(trainer.optimizer().groups());
    for (const int buffer : accumulated_ == 0 ? loop.written_buffers() : std::vector<int>())
      buffers_before_[buffer] = loop.keeper().store().values[buffer].clone();
    trainer.compute_gradients(std::move(batch));
    const std::vector<std::string>& names = loop.roles().metrics;
    json figures;
    at::Tensor metrics;
    if (command.at("updates")) {
      accumulated_ = 0;
      trainer.add_accumulated(command.at("scale"));
      StepReport report;
      try {
        trainer.update();
        report = trainer.report();
      } catch (const NotFinite& error) {
        transport_.wait_all();
        for (const auto& [buffer, value] : buffers_before_) {
          at::Tensor& held = loop.keeper().store().values[buffer];
          // A recorded step has its buffers at fixed addresses.
          held = loop.replays_steps() ? held.copy_(value) : value;
        }
        return {{"error", error.what()}, {"order", error.order()}};
      }
      ++step_;
      figures["lr"] = report.learning_rate;
      if (report.loss_scale) figures["loss_scale"] = *report.loss_scale;
      if (report.gradient_norm) figures["gradient_norm"] = *report.gradient_norm;
      report.metrics.resize(names.size());
      metrics = at::tensor(report.metrics, at::kDouble).to(device_);
    } else {
      ++accumulated_;
      trainer.accumulate(command.at("scale"));
      metrics = loop.metrics().take(names);
    }
    loop.sum_over_all_ranks(metrics);
    transport_.wait_all();
    metrics = metrics.cpu();
    for (std::size_t index = 0; index < names.size(); ++index)
      figures[names[index]] = metrics.const_data_ptr<double>()[index];
    return {{"figures", figures}};
  }

  json forward(const json& command) {
    if (!forward_loop_) forward_loop_ = EvalLoop::beside(*state_, *forward_job_, options_.out);
    RankLoop& loop = forward_loop_->loop();
    Step batch = load(*forward_job_, loop, command.at("forward"), /*trains=*/false);
    const auto outputs = Evaluator(loop, /*predicts=*/true).evaluate(std::move(batch));
    transport_.wait_all();
    if (caller_.callers().is_first) write_safetensors(command.at("file").get<std::string>(), outputs);
    return nullptr;
  }

  std::unique_ptr<Job> job_for(const json& command, const char* key, bool evaluates) const {
    RunOptions options = options_;
    options.eval = evaluates;
    options.data = command.at("data").get<std::string>();
    options.reading.max_length.reset();
    if (!command.at("max length").is_null()) options.reading.max_length = command.at("max length");
    auto job = std::make_unique<Job>(Artifact(command.at(key).get<std::string>()), options);
    if (std::ssize(job->program().ranks) != transport_.ranks()) {
      throw Refusal({fmt::format("the model is now planned for {} ranks, and {} are running",
                                 job->program().ranks.size(), transport_.ranks()),
                     "name the layout with stages= and replicas="});
    }
    prepare_(*job);
    return job;
  }

  json open_forward(const json& command) {
    forward_loop_.reset();
    forward_job_ = job_for(command, "open forward", /*evaluates=*/true);
    return {{"fixes batch size", !forward_job_->program().whole_batches_only.empty()}};
  }

  /// The state passes through a checkpoint, since the new program may place it differently.
  json open(const json& command) {
    std::unique_ptr<Job> job = job_for(command, "open", /*evaluates=*/false);
    const fs::path folder = options_.out / fmt::format("program-{}", ++opened_);
    std::optional<Checkpoint> checkpoint;
    if (step_ > 0 || accumulated_ > 0) {
      save(folder, /*only_trained=*/true);
      if (accumulated_ > 0)
        save_pieces(state_->loop(), 0, state_->trainer().accumulated(), {}, {}, folder / kGradients);
      broadcast(state_->loop(), "");
      checkpoint.emplace(folder);
    }
    state_.reset();
    buffers_before_.clear();
    job_ = std::move(job);
    state_ = std::make_unique<RankState>(*job_, std::move(checkpoint), transport_, device_);
    if (accumulated_ > 0) state_->trainer().restore_accumulated(Checkpoint::of_file(folder / kGradients));
    if (transport_.rank() == 0) fs::remove_all(options_.out / fmt::format("program-{}", opened_ - 1));
    return {{"fixes batch size", !job_->program().whole_batches_only.empty()}};
  }

  json save(const fs::path& folder, bool only_trained) {
    RankLoop& loop = state_->loop();
    // A checkpoint's steps count from 1, and gradients may be carried over before the first.
    const std::int64_t step = std::max<std::int64_t>(step_, 1);
    ShardFile own;
    std::string failure;
    ShardWriter writer(loop, state_->trainer(), state_->source(), only_trained,
                       {[&](std::int64_t /*step*/, const ShardFile& shard) { own = shard; },
                        [&](const std::exception& error) { failure = message_of(error); }});
    writer.keep_whole(state_->altered());
    writer.save(FinishedStep::of(step, loop, state_->trainer()), folder);
    writer.wait();
    CheckpointManifest manifest{.step = step,
                                .settings = {{"--optimizer", optimizer_setting(state_->job())}},
                                .weights = state_->job().program().weights,
                                .shards = collect_records(loop, own)};
    for (const std::vector<char>& text : collect_bytes(loop, failure)) {
      if (!text.empty()) failure.assign(text.begin(), text.end());
    }
    for (std::size_t rank = 0; rank < manifest.shards.size() && failure.empty(); ++rank) {
      if (!fs::exists(shard_path(folder, rank)))
        failure = fmt::format("rank {} has another folder of that name", rank);
    }
    if (transport_.rank() == 0 && failure.empty()) write_manifest(folder, manifest);
    if (failure = broadcast(loop, failure); failure.empty()) return nullptr;
    throw Refusal({fmt::format("cannot save to {}: {}", folder.string(), failure),
                   "give a folder that all hosts share, on a disk with room"});
  }

  RunOptions options_;
  Transport& transport_;
  c10::Device device_;
  const Caller& caller_;
  const PrepareJob& prepare_;
  /// Null while the first program runs.
  std::unique_ptr<Job> job_;
  std::unique_ptr<RankState> state_;
  std::unique_ptr<Job> forward_job_;
  /// It has a copy of the weights, and lasts until they change.
  std::unique_ptr<EvalLoop> forward_loop_;
  /// As they were after the last update.
  std::map<int, at::Tensor> buffers_before_;
  std::int64_t step_ = 0;
  std::uint64_t accumulated_ = 0;
  int opened_ = 0;
};

}  // namespace

void serve_engine(const Job& job, Transport& transport, c10::Device device, const Caller& caller,
                  const PrepareJob& prepare) {
  Engine engine(job, transport, device, caller, prepare);
  Commands(caller, engine).pause("start");
}

}  // namespace baton
