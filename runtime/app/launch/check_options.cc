#include "runtime/app/launch/check_options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <string_view>

#include "runtime/base/error/user_error.h"
#include "runtime/base/host/network.h"
#include "runtime/engine/optim/options.h"

namespace baton {
namespace {

void require(bool holds, std::string_view flag, const auto& value, std::string_view wanted) {
  if (!holds) throw UserError(fmt::format("{} cannot be {}", flag, value), fmt::format("pass {}", wanted));
}

void require_at_least(std::string_view flag, std::optional<double> value, double least) {
  if (value)
    require(std::isfinite(*value) && *value >= least, flag, *value,
            fmt::format("a number that is at least {}", least));
}

void check_optimizer(const RunOptions& options) {
  const std::string name = options.optimizer.empty() ? "sgd" : options.optimizer;
  require(optimizer_named(name).has_value(), "--optimizer", name, "sgd, adam, adamw, muon or adafactor");
  require_at_least("--lr", options.learning_rate, 0);
  require_at_least("--momentum", options.momentum, 0);
  require_at_least("--weight-decay", options.weight_decay, 0);
  require_at_least("--eps", options.eps, 0);
  for (const std::string& group : options.groups) parse_group(group);
  if (options.clip_norm)
    require(*options.clip_norm > 0, "--clip-norm", *options.clip_norm, "a number above 0");
  if (options.momentum && name != "sgd" && name != "muon") {
    throw UserError(fmt::format("--momentum has no meaning for {}", name), "use --betas, or --optimizer sgd");
  }
  if ((name == "sgd" || name == "adafactor") && (options.eps || !options.betas.empty())) {
    throw UserError(fmt::format("{} has no meaning for {}", options.eps ? "--eps" : "--betas", name),
                    "pass --optimizer adam or adamw");
  }
  if (options.betas.empty()) return;
  require(options.betas.size() == 2, "--betas", fmt::to_string(fmt::join(options.betas, ",")),
          "two, such as --betas 0.9,0.999");
  for (const double beta : options.betas)
    require(beta >= 0 && beta < 1, "--betas", beta, "numbers from 0 to below 1");
}

void check_schedule(const RunOptions& options) {
  require(decay_named(options.lr_schedule).has_value(), "--lr-schedule", options.lr_schedule,
          "constant, linear, cosine or step");
  require_at_least("--warmup", options.warmup, 0);
  require_at_least("--decay-every", options.decay_every, 1);
  require_at_least("--decay-factor", options.decay_factor, 0);
  if (options.decay_every && options.lr_schedule != "step")
    throw UserError("--decay-every has no meaning for this schedule", "pass --lr-schedule step");
}

void check_validation(const RunOptions& options) {
  const double split = options.val_split.value_or(0.5);
  require(split > 0 && split < 1, "--val-split", split, "a share between 0 and 1");
  require_at_least("--max-length", options.reading.max_length, 1);
  require_at_least("--val-every", options.val_every, 1);
  require_at_least("--patience", options.patience, 1);
  if (options.val_split && !options.val_data.empty())
    throw UserError("--val-data and --val-split both give the validation samples", "pass one of them");
  if ((options.val_every || options.patience) && !options.val_split && options.val_data.empty()) {
    throw UserError("--val-every and --patience need samples to validate on",
                    "pass --val-data or --val-split");
  }
  if (!options.predictions.empty() && !options.eval)
    throw UserError("training writes no --predictions", "use `baton eval` afterwards");
}

void check_machines(const RunOptions& options) {
  constexpr int kMostThreads = 4096;
  constexpr double kLongestTimeout = 1e6;
  require(options.transport == "shm" || options.transport == "gloo", "--transport", options.transport,
          "shm or gloo");
  require(options.timeout >= 1 && options.timeout <= kLongestTimeout, "--timeout", options.timeout,
          "from 1 to 1000000 seconds");
  const int threads = options.threads.value_or(1);
  require(threads >= 1 && threads <= kMostThreads, "--threads", threads, "a number from 1 to 4096");
  require_at_least("--nodes", options.nodes, 1);
  if (options.nodes > 1 && (!options.node_rank || options.rendezvous.empty())) {
    throw UserError(
        "--nodes needs --node-rank and --rendezvous",
        "give each host its own --node-rank, and all the first host's address as --rendezvous HOST:PORT");
  }
  const int node = options.node_rank.value_or(0);
  require(node >= 0 && node < options.nodes, "--node-rank", node,
          fmt::format("a number below --nodes, which is {}", options.nodes));
  if (!options.rendezvous.empty()) (void)Endpoint::parse(options.rendezvous);
}

void check_feeding(const RunOptions& options) {
  if ((options.fed_batches || options.fed_validation) && options.caller.empty())
    throw UserError("there is no --caller to feed the batches", "pass a loader to `baton.train` in Python");
  if (!options.fed_batches) return;
  require_at_least("--fed-batches", options.fed_batches, 0);
  if (options.val_split)
    throw UserError("--val-split cannot take samples from a loader",
                    "split the dataset, and pass --val-data");
  if (!options.predictions.empty() && !options.fed_samples)
    throw UserError("--predictions needs to know the samples beforehand",
                    "pass the loader to `baton.evaluate`");
  if (options.fed_batches != 0) return;
  const bool drops_in_steps = options.lr_schedule == "step";
  if (options.lr_schedule != "constant" && !(drops_in_steps ? options.decay_every : options.steps)) {
    throw UserError(fmt::format("the loader has no length, which the {} schedule needs", options.lr_schedule),
                    drops_in_steps ? "pass --decay-every" : "pass --steps");
  }
}

}  // namespace

void check_flags(const RunOptions& options) {
  if (options.data.empty()) throw UserError("there is no data to train on", "pass --data FILE");
  require(!options.out.empty(), "--out", "empty", "the name of a folder");
  if (options.steps && options.epochs)
    throw UserError("--steps and --epochs both say how long to train", "pass one of them");
  if (options.resume && options.overwrite)
    throw UserError("--resume keeps the earlier run, and --overwrite replaces it", "pass one of them");
  require_at_least("--steps", options.steps, 1);
  require_at_least("--epochs", options.epochs, 1);
  require_at_least("--save-every", options.save_every, 1);
  require_at_least("--save-minutes", options.save_minutes, 0);
  require_at_least("--keep", options.keep, 1);
  require_at_least("--max-restarts", options.max_restarts, 0);
  require_at_least("--log-every", options.log_every, 1);
  check_optimizer(options);
  check_schedule(options);
  check_validation(options);
  check_machines(options);
  check_feeding(options);
}

}  // namespace baton
