#include "runtime/engine/optim/definition.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/json.h"
#include "runtime/engine/optim/matrix_updates.h"
#include "runtime/engine/optim/traced_update.h"

namespace baton {
namespace {

void define_by_flags(const Program& program, const UpdateOptions& options, OptimizerDefinition& result) {
  const OptimizerOptions& flags = options.optimizer;
  std::vector<bool> is_muons(program.weights.size());
  if (flags.kind == OptimizerKind::muon) {
    result.functions = {{.fused = OptimizerKind::adamw}, muon()};
    is_muons = hidden_matrices(program);
  } else {
    result.functions = {flags.kind == OptimizerKind::adafactor ? adafactor() : UpdateFunction{flags.kind}};
  }
  result.groups = {{{"lr", options.learning_rate},
                    {"weight_decay", flags.weight_decay},
                    {"momentum", flags.momentum},
                    {"betas.0", flags.beta1},
                    {"betas.1", flags.beta2},
                    {"eps", flags.eps}}};
  for (int index = 0; index < std::ssize(program.weights); ++index) {
    if (program.weights[index].role != WeightRole::trained) continue;
    Hyperparameters own = result.groups.front();
    if (is_muons[index]) own["weight_decay"] = flags.muon_weight_decay;
    for (const ParameterGroup& group : options.groups) {
      if (!program.weights[index].matches(group.pattern)) continue;
      own["lr"] = group.learning_rate.value_or(own["lr"]);
      own["weight_decay"] = group.weight_decay.value_or(own["weight_decay"]);
    }
    const auto group = std::ranges::find(result.groups, own) - result.groups.begin();
    if (group == std::ssize(result.groups)) result.groups.push_back(own);
    result.choices[index] = {is_muons[index] ? 1 : 0, static_cast<int>(group)};
  }
}

void define_by_trace(const Program& program, const nlohmann::json& trace, OptimizerDefinition& result) {
  for (const nlohmann::json& function : trace.at("functions")) {
    result.functions.push_back(function.contains("fused")
                                   ? UpdateFunction{optimizer_named(function.at("fused").get<std::string>())}
                                   : traced_update(function));
  }
  trace.at("groups").get_to(result.groups);
  for (int index = 0; index < std::ssize(program.weights); ++index) {
    const Weight& weight = program.weights[index];
    if (weight.role != WeightRole::trained) continue;
    const auto choice = trace.at("weights").find(weight.name);
    if (choice == trace.at("weights").end()) {
      throw UserError(fmt::format("'{}' is trained, but is not in the optimizer", weight.name),
                      "give it to the optimizer, or freeze it");
    }
    result.choices[index] = {choice->at("function"), choice->at("group")};
  }
}

}  // namespace

OptimizerDefinition::OptimizerDefinition(const Program& program, const UpdateOptions& options) {
  options.traced.empty() ? define_by_flags(program, options, *this)
                         : define_by_trace(program, parse_json(options.traced), *this);
}

}  // namespace baton
