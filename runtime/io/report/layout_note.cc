#include "runtime/io/report/layout_note.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <vector>

namespace baton {
namespace {

using nlohmann::json;

constexpr int kVersion = 1;
// In the order of Sharding.
constexpr std::array kShardings = {"none", "optimizer", "gradients", "full"};

std::vector<int> replicas_by_stage(const Program& program) {
  std::vector<int> replicas;
  for (const RankProgram& rank : program.ranks) {
    if (rank.stage >= std::ssize(replicas)) replicas.resize(rank.stage + 1);
    replicas[rank.stage] = std::max(replicas[rank.stage], rank.replica + 1);
  }
  return replicas;
}

/// What only the plan knows. The rest of it can be large, and is passed over.
json choices_in(const std::string& plan) {
  const auto is_wanted = [](int /*depth*/, json::parse_event_t event, const json& key) {
    return event != json::parse_event_t::key || key == "schedule" || key == "microbatches" ||
           key == "recomputed_operations";
  };
  const json choices = json::parse(plan, is_wanted, /*allow_exceptions=*/false);
  return choices.is_object() ? choices : json::object();
}

/// The stage that runs each chunk. `Function::chunk` is an index into this.
std::vector<int> stages_of_chunks(const Program& program) {
  std::vector<int> stages;
  for (const RankProgram& rank : program.ranks) {
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::call || action.microbatch < 0) continue;
      const int chunk = program.functions[action.index].chunk;
      if (chunk < 0) continue;
      if (chunk >= std::ssize(stages)) stages.resize(chunk + 1);
      stages[chunk] = rank.stage;
    }
  }
  return stages;
}

}  // namespace

std::string chunk_place(const Program& program, int chunk) {
  const std::vector<int> stages = stages_of_chunks(program);
  if (stages.size() <= replicas_by_stage(program).size()) return fmt::format("stage {}", chunk);
  return fmt::format("chunk {} on stage {}", chunk, stages.at(chunk));
}

std::string layout_note(const Program& program, const std::string& plan) {
  std::vector<int> replicas = replicas_by_stage(program);
  for (int& count : replicas) count /= program.context_parallel;
  json note = {{"version", kVersion},
               {"device", program.device},
               {"ranks", program.ranks.size()},
               {"stages", replicas.size()},
               {"chunks", std::max<std::size_t>(1, stages_of_chunks(program).size() / replicas.size())},
               {"replicas", replicas},
               {"tensor_parallel", program.tensor_parallel()},
               {"expert_parallel", program.expert_parallel()},
               {"context_parallel", program.context_parallel},
               {"sequence_chunks", program.sequence_chunks},
               {"shard", kShardings.at(static_cast<std::size_t>(program.shard))},
               {"batch_size", program.batch_size}};
  note.update(choices_in(plan));
  return note.dump(2) + "\n";
}

}  // namespace baton
