#include "runtime/launch/job.h"

#include <fmt/format.h>

#include <utility>

#include "runtime/data/safetensors.h"
#include "runtime/data/saved_model.h"
#include "runtime/error/user_error.h"

namespace baton {

Job::Job(Artifact compiled, RunOptions given)
    : artifact(std::move(compiled)),
      options(std::move(given)),
      data(options.data),
      order{data.rows(), program().batch_size, options.drop_last, !options.no_shuffle, options.seed} {
  if (order.steps_per_epoch() == 0) {
    throw UserError(fmt::format("{} has {} rows, which is less than one batch of {}", options.data.string(),
                                order.rows, order.batch_size),
                    "leave out --drop-last, or compile with a smaller --batch-size");
  }
  if (__builtin_mul_overflow(options.epochs.value_or(1), order.steps_per_epoch(), &steps)) {
    throw UserError("--epochs gives more steps than can be counted", "pass a smaller number");
  }
  steps = options.steps.value_or(steps);

  const std::int64_t last_rows = order.rows % order.batch_size;
  if (last_rows == 0 || order.drop_last || steps < order.steps_per_epoch()) return;
  std::string obstacle = program().whole_batches_only;
  if (obstacle.empty() && last_rows < program().least_microbatch_rows) {
    obstacle = fmt::format("the model needs at least {} rows at a time", program().least_microbatch_rows);
  }
  if (obstacle.empty()) return;
  throw UserError(fmt::format("the last batch of {} would have {} of {} rows\n  {}", options.data.string(),
                              last_rows, order.batch_size, obstacle),
                  "pass --drop-last to leave it out");
}

void Job::check_files() const {
  check_data(data, program());
  for (const int index : saving_order(program().weights)) {
    check_savable(program().weights[index].name, program().weights[index].type.dtype);
  }
  if (!options.init_from.empty()) (void)SavedModel(options.init_from, program().weights);
  artifact.verify();
}

OptimizerOptions Job::optimizer() const {
  constexpr double kAdamWDecay = 0.01;
  OptimizerOptions result;
  if (options.optimizer == "adam") result.kind = OptimizerKind::adam;
  if (options.optimizer == "adamw") result.kind = OptimizerKind::adamw;
  result.momentum = options.momentum.value_or(0);
  result.weight_decay = options.weight_decay.value_or(result.kind == OptimizerKind::adamw ? kAdamWDecay : 0);
  result.eps = options.eps.value_or(result.eps);
  if (!options.betas.empty()) {
    result.beta1 = options.betas.at(0);
    result.beta2 = options.betas.at(1);
  }
  return result;
}

std::map<std::string, std::string> Job::settings_to_resume() const {
  return {{"--optimizer", options.optimizer + (optimizer().momentum != 0 ? " with --momentum" : "")},
          {"--batch-size", std::to_string(order.batch_size)},
          {"--drop-last", options.drop_last ? "given" : "not given"},
          {"--no-shuffle", options.no_shuffle ? "given" : "not given"},
          {"--seed", std::to_string(order.seed)},
          {"the number of rows", std::to_string(order.rows)}};
}

}  // namespace baton
