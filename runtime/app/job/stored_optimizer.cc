#include "runtime/app/job/stored_optimizer.h"

#include <fmt/format.h>

#include "runtime/app/job/flag_table.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/descriptor.h"

namespace baton {

RunOptions with_optimizer(RunOptions options, const Artifact& artifact) {
  if (options.optimizer.empty() && artifact.text(kOptimizerText)) {
    const std::map<std::string, std::string> given = shared_flags(options);
    const std::map<std::string, std::string> usual = shared_flags({});
    for (const char* flag : {"--lr", "--momentum", "--weight-decay", "--no-decay", "--group"}) {
      if (given.at(flag) == usual.at(flag)) continue;
      throw UserError(fmt::format("{} does not apply to an optimizer that was made in Python", flag),
                      "set it in that optimizer, or name another with --optimizer");
    }
    return options;
  }
  if (options.optimizer.empty()) options.optimizer = "sgd";
  options.learning_rate = options.learning_rate.value_or(options.optimizer == "adafactor" ? 1e-2 : 1e-3);
  return options;
}

UpdateOptions optimizer_options(const RunOptions& options, const Artifact& artifact) {
  if (options.optimizer.empty()) return {.traced = artifact.text(kOptimizerText).value()};
  OptimizerOptions result{.kind = optimizer_named(options.optimizer).value()};
  const bool is_muon = result.kind == OptimizerKind::muon;
  result.momentum = options.momentum.value_or(is_muon ? 0.95 : 0);
  result.weight_decay =
      options.weight_decay.value_or(is_muon || result.kind == OptimizerKind::adamw ? 0.01 : 0);
  result.muon_weight_decay = options.weight_decay.value_or(0.1);
  result.eps = options.eps.value_or(result.eps);
  if (!options.betas.empty()) {
    result.beta1 = options.betas.at(0);
    result.beta2 = options.betas.at(1);
  }
  std::vector<ParameterGroup> groups;
  std::ranges::transform(options.groups, std::back_inserter(groups), parse_group);
  for (const std::string& pattern : options.no_decay)
    groups.push_back({.pattern = pattern, .weight_decay = 0});
  return {.optimizer = result, .learning_rate = options.learning_rate.value(), .groups = std::move(groups)};
}

Checkpoint initial_state(const Artifact& artifact) {
  const std::optional<std::string> bytes = artifact.text(kOptimizerStateText);
  if (!bytes) return {};
  const Descriptor file = memory_file("baton-state");
  file.write(*bytes, kOptimizerStateText);
  return Checkpoint::of_file(fmt::format("/proc/self/fd/{}", file.get()));
}

}  // namespace baton
