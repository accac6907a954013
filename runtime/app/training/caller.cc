#include "runtime/app/training/caller.h"

#include <fmt/format.h>

#include "runtime/app/training/stored_batches.h"
#include "runtime/io/data/data_check.h"
#include "runtime/io/report/layout_note.h"
#include "runtime/io/safetensors/safetensors.h"

namespace baton {
namespace {

using nlohmann::json;

/// Each batch is a safetensors file in the caller's memory, which it keeps until all its ranks have it open.
class FedBatches final : public BatchSource {
 public:
  FedBatches(const Job& job, Callers callers, bool trains, std::int64_t after_step,
             const std::string& checkpoint, std::function<void()> pause)
      : job_(job),
        pause_(std::move(pause)),
        callers_(std::move(callers)),
        trains_(trains),
        step_(after_step),
        line_(job.options.caller, {{"wants", part()},
                                   {"sharers", callers_.sharers},
                                   {"after", after_step},
                                   {"checkpoint", checkpoint}}) {
    if (trains && !hear().at("found")) {
      throw UserError(fmt::format("the loader cannot go on from {}", checkpoint),
                      "pass the loader that the run began with");
    }
  }

  std::optional<Batch> next() override {
    if (!ending_.empty() || (trains_ && !job_.ends_with_loader() && step_ >= job_.steps)) return std::nullopt;
    const json message = hear();
    ++step_;
    ending_ = message.value("end", "");
    if (!ending_.empty()) {
      check_alike(ending_);
      return std::nullopt;
    }
    const std::string file = message.at("file");
    if (message.value("has start", false))
      start_ = std::make_shared<const std::string>(map_safetensors(file).metadata.at("start"));
    Dataset data = fed_data(job_, file, name());
    line_.say({{"took", step_}});
    Batch batch =
        checked_batch(trains_ ? job_.program() : job_.eval_program(), step_, std::move(data), trains_);
    check_alike(std::to_string(fingerprint(*batch.data, job_.program())));
    if (!trains_) return batch;
    batch.position = {
        .epoch = message.at("epoch"),
        .ends_epoch = message.at("ends epoch"),
        .loader_state = [start = start_, checksum = message.at("checksum").get<std::int64_t>()] {
          json state = json::parse(*start);
          state["checksum"] = checksum;
          return state.dump();
        }};
    if (!message.value("guessed", false)) check_length(batch.position);
    batch.augmentation_seed = SampleOrder({.seed = job_.options.seed}).seed_of(step_);
    return batch;
  }

  bool is_cut_short() const override { return ending_ == "early"; }

 private:
  /// A loader that reads the model asks for a pause first.
  json hear() {
    while (true) {
      json message = line_.hear();
      if (callers_.first_said) check_alike(message.contains("pause") ? "pause" : "none", "pauses", ++heard_);
      if (!message.contains("pause")) return message;
      pause_();
    }
  }

  const char* part() const { return trains_ ? "training" : "validation"; }
  std::string name() const { return fmt::format("the loader's {} batch {}", part(), step_); }

  /// Only a schedule relies on the loader's length.
  void check_length(const Position& position) const {
    const RunOptions& options = job_.options;
    const bool drops_by_epoch = options.lr_schedule == "step" && !options.decay_every;
    const bool falls_to_zero = options.lr_schedule == "linear" || options.lr_schedule == "cosine";
    if (!drops_by_epoch && !(falls_to_zero && job_.ends_with_loader())) return;
    const std::int64_t length = job_.order.steps_per_epoch();
    if (position.ends_epoch == (step_ % length == 0) || step_ == options.steps) return;
    throw UserError(
        fmt::format(
            "epoch {} of the loader has {} batches than the {} of its len(), which the {} schedule relies on",
            position.epoch, position.ends_epoch ? "fewer" : "more", length, options.lr_schedule),
        fmt::format("correct the __len__ of the sampler, or pass {}",
                    drops_by_epoch ? "--decay-every" : "--steps"));
  }

  void check_alike(const std::string& text) const { check_alike(text, "", step_); }

  void check_alike(const std::string& text, const std::string& topic, std::int64_t number) const {
    if (!callers_.first_said || callers_.first_said(part() + topic, number, text) == text) return;
    throw UserError(
        fmt::format("{} differs between the ranks", name()),
        "give every rank the same loader, without a DistributedSampler: Baton assigns the samples");
  }

  const Job& job_;
  std::function<void()> pause_;
  std::int64_t heard_ = 0;
  Callers callers_;
  bool trains_;
  std::int64_t step_;
  std::string ending_;
  /// The loader's state at the start of an epoch, as JSON.
  std::shared_ptr<const std::string> start_;
  Line line_;
};

}  // namespace

Dataset fed_data(const Job& job, const std::string& file, const std::string& name) {
  Source source = open_source(file, job.data.options());
  source.files.clear();
  return {name, std::move(source), job.data.options()};
}

Caller::Caller(const Job& job, Callers callers, int rank) : job_(job), callers_(std::move(callers)) {
  if (job.options.caller.empty()) return;
  const json layout =
      rank == 0 ? json::parse(layout_note(job.program(), job.artifact.text("summary").value_or(""))) : json();
  line_ = Line(job.options.caller, {{"wants", "to tell"},
                                    {"rank", rank},
                                    {"steps", job.steps},
                                    {"layout", layout},
                                    {"fixes batch size", !job.program().whole_batches_only.empty()}});
  const json reply = line_.hear();
  watches_ = reply.at("watches");
  takes_weights_ = reply.at("takes weights");
}

std::unique_ptr<BatchSource> Caller::training_batches(std::int64_t after_step,
                                                      const std::filesystem::path& checkpoint,
                                                      const Pause& pause) const {
  if (!job_.options.fed_batches) return stored_training_batches(job_, after_step);
  return std::make_unique<FedBatches>(job_, callers_, /*trains=*/true, after_step, checkpoint.string(),
                                      pause);
}

std::unique_ptr<BatchSource> Caller::validation_batches(const Pause& pause) {
  if (!job_.validation_is_fed()) return stored_validation_batches(job_);
  // The ranks compare each pass by itself, since a loader may shuffle.
  Callers callers = callers_;
  if (callers.first_said) {
    callers.first_said = [said = callers_.first_said, pass = ++passes_](
                             const std::string& part, std::int64_t number, const std::string& text) {
      return said(fmt::format("{}{}", part, pass), number, text);
    };
  }
  return std::make_unique<FedBatches>(job_, std::move(callers), /*trains=*/false, 0, "", pause);
}

void Caller::tell_figures(std::int64_t step, std::int64_t epoch, const NamedNumbers& figures) const {
  if (line_) line_.say({{"step", step}, {"epoch", epoch}, {"figures", figures}});
}

void Caller::tell_checkpoint(const std::filesystem::path& checkpoint) const {
  line_.try_to_say({{"checkpoint", checkpoint.filename().string()}});
}

void Caller::tell_result(const std::string& name) const { line_.try_to_say({{"result", name}}); }

void Caller::tell_stopped(std::int64_t step) const { line_.try_to_say({{"stopped", step}}); }

}  // namespace baton
