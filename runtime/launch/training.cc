#include "runtime/launch/training.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "runtime/checkpoint/shelf.h"
#include "runtime/data/saved_model.h"
#include "runtime/error/user_error.h"
#include "runtime/launch/out_folder.h"
#include "runtime/report/metrics_log.h"
#include "runtime/report/progress.h"
#include "runtime/train/collect.h"
#include "runtime/train/saving.h"
#include "runtime/train/trainer.h"

namespace baton {
namespace {

WeightSource initial_weights(const Job& job, const std::optional<Checkpoint>& checkpoint, int rank) {
  std::optional<SavedModel> given;
  if (!checkpoint && !job.options.init_from.empty())
    given.emplace(job.options.init_from, job.program().weights);
  // On another layout, the rank with the same number is not the same replica.
  const bool same_layout = checkpoint && checkpoint->manifest().shares.size() == job.program().ranks.size();
  return [&job, &checkpoint, given, own_rank = same_layout ? rank : -1](int index) {
    const Weight& weight = job.program().weights[index];
    if (weight.role == WeightRole::constant || (!checkpoint && !given)) return job.artifact.weight(index);
    return checkpoint ? checkpoint->value(weight, own_rank) : given->value(weight);
  };
}

/// What rank 0 shows and logs.
class Reporter {
 public:
  Reporter(const Job& job, const std::vector<std::string>& metrics)
      : job_(job),
        order_(job.order),
        log_(job.options.out / kMetricsFile, metrics),
        progress_(stdout, job.steps, order_.epoch_of(job.steps)) {}

  void record(std::int64_t step, std::span<const double> values) {
    log_.record(step, order_.epoch_of(step), values);
    if (!job_.options.quiet)
      progress_.record(step, order_.epoch_of(step), order_.count_of(step), values.front());
  }

  void say(const std::string& line) const {
    if (job_.options.quiet) return;
    std::fputs((line + "\n").c_str(), stdout);
    std::fflush(stdout);
  }

  void log_state_bytes(const std::vector<std::int64_t>& by_rank) {
    log_.record_list("peak_state_bytes", by_rank);
  }

 private:
  const Job& job_;
  RowOrder order_;
  MetricsLog log_;
  Progress progress_;
};

Step load_step(const Job& job, const RankLoop& loop, RowOrder& order, std::int64_t number) {
  const std::span<const std::int64_t> rows = order.rows_of(number);
  Step step{.number = number, .seed = job.options.seed, .rows = std::ssize(rows)};
  step.inputs.resize(job.program().inputs.size());
  for (std::size_t input = 0; input < step.inputs.size(); ++input) {
    if (!std::ranges::binary_search(loop.roles().readers[input], loop.transport().rank())) continue;
    step.inputs[input] =
        gather_rows(job.data.arrays().at(job.program().inputs[input].name), rows).to(loop.device());
  }
  return step;
}

ShareWriter::Listener telling(Pulse& pulse, int rank) {
  return {.saved =
              [&pulse](std::int64_t step, const ShareFile& share) {
                pulse.tell({Note::Kind::saved, step, describe_share(share)});
              },
          .failed =
              [&pulse, rank](const std::exception& error) {
                pulse.tell(
                    {Note::Kind::failed, precedence::kError,
                     fmt::format(
                         "rank {} could not save a checkpoint: {}\nhelp: the earlier checkpoints are whole; "
                         "make room, and go on with --resume",
                         rank, message_of(error)),
                     Ending::stopped});
              }};
}

}  // namespace

std::string train_rank(const Job& job, std::int64_t resumed_step, Transport& transport, c10::Device device,
                       Pulse& pulse) {
  const RunOptions& options = job.options;
  const CheckpointShelf shelf(options.out);
  std::optional<Checkpoint> checkpoint;
  if (resumed_step > 0) checkpoint.emplace(shelf.path_of(resumed_step));
  const WeightSource source = initial_weights(job, checkpoint, transport.rank());
  RankLoop loop(job.program(), transport, device, source);

  std::optional<Reporter> reporter;
  Trainer trainer(loop, {job.optimizer(), options.learning_rate, options.clip_norm},
                  [&](std::int64_t step, std::span<const double> values) { reporter->record(step, values); });
  if (transport.rank() == 0) reporter.emplace(job, trainer.metric_names());
  if (reporter && checkpoint) reporter->say("going on from " + checkpoint->path().string());
  if (reporter && job.program().shard > Sharding::optimizer &&
      effective_sharding(job.program()) == Sharding::optimizer) {
    reporter->say(
        "note: the stages have different numbers of replicas, so only the optimizer's state is sharded");
  }
  if (checkpoint) restore_optimizer(loop, trainer, *checkpoint);

  ShareWriter writer(loop, trainer, source, telling(pulse, transport.rank()));
  std::int64_t step = resumed_step;
  std::int64_t saved_step = resumed_step;
  const auto save = [&] {
    trainer.flush_metrics();
    if (std::exchange(saved_step, step) != step) writer.save(step, shelf.path_of(step));
  };
  RowOrder order(job.order);
  std::vector<Span> spans;
  const std::int64_t last_traced =
      options.trace.empty() ? 0 : resumed_step + most_traced_steps(loop.program());
  while (step < job.steps && pulse.may_begin(step + 1)) {
    ++step;
    trainer.train(load_step(job, loop, order, step), step <= last_traced ? &spans : nullptr);
    if (options.save_every && step % *options.save_every == 0) save();
  }
  trainer.flush_metrics();
  transport.wait_all();
  if (options.save_every || step < job.steps) save();
  if (!options.trace.empty()) save_trace(loop, spans, options.trace);
  if (step == 0) return "stopped before the first step\n";
  if (step < job.steps)
    return fmt::format("\nstopped after step {}, and saved {}\ngo on with --resume\n", step,
                       shelf.path_of(step).string());

  save_weights(loop, source, options.out / kWeightsFile);
  const std::vector<std::int64_t> state_bytes = collect_numbers(loop, trainer.peak_state_bytes());
  if (reporter) reporter->log_state_bytes(state_bytes);
  if (reporter) reporter->say("wrote " + (options.out / kWeightsFile).string());
  return "";
}

}  // namespace baton
