#include "driver/inspect/texts.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>

#include "driver/inspect/columns.h"
#include "driver/inspect/process_memory.h"
#include "passes/layout/amounts.h"
#include "passes/schedule/chart.h"

namespace baton {
namespace {

// In the order of their enumerations.
constexpr std::array kRoles = {"trained", "frozen", "buffer", "constant"};
constexpr std::array kShardings = {"", ", optimizer state sharded", ", gradients and optimizer state sharded",
                                   ", fully sharded"};
constexpr std::array kOptimizers = {"plain SGD", "SGD with momentum", "Adam"};

/// Such as `12 all_gather, 12 reduce_scatter`.
std::string exchanges_text(const Function& function) {
  std::map<std::string, int> counts;
  for (const Instruction& instruction : function.instructions) {
    constexpr std::array kPeers = {"", " among parts", " among replicas", " among replicas",
                                   " along the sequence"};
    if (instruction.meets() != MeshAxis::none)
      ++counts[instruction.name + kPeers.at(static_cast<std::size_t>(instruction.meets()))];
  }
  std::string text;
  for (const auto& [what, count] : counts)
    text += fmt::format("{} {} {}", text.empty() ? ", with" : ",", count, what);
  return text;
}

Row action_row(const Program& program, const Action& action) {
  const std::string part = action.microbatch < 0 ? "" : fmt::format("micro-batch {}", action.microbatch);
  const auto message = [&](const char* verb, const char* preposition) {
    return Row{verb, part,
               fmt::format("slot {} {} rank {}: {}", action.index, preposition, action.peer,
                           to_string(program.slots[action.index].type))};
  };
  switch (action.kind) {
    case Action::Kind::call:
      return {"call", part,
              program.functions[action.index].name + exchanges_text(program.functions[action.index])};
    case Action::Kind::send:
      return message("send", "to");
    case Action::Kind::receive:
      return message("recv", "from");
    case Action::Kind::all_reduce: {
      const auto names =
          action.weights | std::views::transform([&](int index) { return program.weights[index].name; });
      // Sharded gradients are summed by the functions, or by the update.
      return {program.shard == Sharding::none ? "all_reduce" : "complete", part,
              fmt::format("among ranks {}: {}", fmt::join(action.ranks, ", "), fmt::join(names, ", "))};
    }
    case Action::Kind::update:
      break;
  }
  return {"update"};
}

/// Such as `2 stages x 1 replica, 8 micro-batches of 8 samples, zb-v`.
std::string layout_text(const Summary& summary, const Program& program) {
  const auto counts = summary.stages | std::views::transform(&StageSummary::replicas);
  const auto [least, most] = std::ranges::minmax(counts);
  const std::int64_t chunks_per_stage = std::ssize(summary.chunks) / std::ssize(summary.stages);
  return fmt::format(
      "{}{} x {}{}, {} of {}{}, {}{}{}", counted(std::ssize(summary.stages), "stage"),
      chunks_per_stage > 1 ? fmt::format(" of {} chunks", chunks_per_stage) : "",
      least == most ? counted(most / program.context_parallel, "replica")
                    : fmt::format("{} replicas", fmt::join(counts, ",")),
      degrees_text({program.tensor_parallel(), program.context_parallel, program.sequence_chunks},
                   program.expert_parallel()),
      counted(summary.microbatches, "micro-batch"),
      program.batch_size % (program.microbatches / program.sequence_parts()) == 0 ? "" : "up to ",
      counted(program.samples_of(0, program.batch_size).count, "sample"), summary.schedule,
      sharding_text(program.shard), program.device == "cpu" ? "" : ", on " + program.device);
}

std::string split_text(const Split& split) {
  return split ? fmt::format(", split along axis {}{}", split.axis, split.is_padded() ? " with padding" : "")
               : "";
}

/// What follows the stored type, such as `, computed in bf16`.
std::string other_types_text(const Weight& weight) {
  std::string text;
  if (weight.quantization) text += fmt::format(", held in {}", name_of(weight.quantization.format));
  if (weight.computed) text += fmt::format(", computed in {}", name_of(*weight.computed));
  if (weight.master) text += fmt::format(", with {} masters", name_of(*weight.master));
  return text;
}

}  // namespace

std::string percent(double share) { return fmt::format("{:.0f} %", 100 * share); }

std::string sharding_text(Sharding shard) { return kShardings.at(static_cast<std::size_t>(shard)); }

std::string degrees_text(const Degrees& degrees, int expert_parallel) {
  const auto [tensor_parallel, context_parallel, sequence_chunks] = degrees;
  return (context_parallel > 1 ? fmt::format(" x {} context-parallel ranks", context_parallel) : "") +
         (tensor_parallel > 1 ? fmt::format(" x {} tensor-parallel ranks", tensor_parallel) : "") +
         (expert_parallel > 1 ? fmt::format(", experts sharded over {}", counted(expert_parallel, "replica"))
                              : "") +
         (sequence_chunks > 1 ? fmt::format(", {} sequence chunks", sequence_chunks) : "");
}

bool has_chunks(const Summary& summary) { return summary.chunks.size() > summary.stages.size(); }

std::string chunk_name(const Summary& summary, int chunk) {
  return fmt::format("{} {}", has_chunks(summary) ? "chunk" : "stage", chunk);
}

std::string chunk_place(const Summary& summary, int chunk) {
  return chunk_name(summary, chunk) +
         (has_chunks(summary) ? fmt::format(" on stage {}", summary.chunks.at(chunk).stage) : "");
}

std::string rate_unit(const Throughput& throughput) {
  return throughput.tokens_per_second > 0 ? "tokens a second" : "samples a second";
}

std::string rate_text(const Throughput& throughput) {
  const double rate =
      throughput.tokens_per_second > 0 ? throughput.tokens_per_second : throughput.rows_per_second;
  return rate < 100 ? fmt::format("{:.3g}", rate) : count_text(std::llround(rate));
}

std::vector<Row> weight_rows(const std::vector<Weight>& weights) {
  std::map<std::pair<WeightRole, std::string>, std::int64_t> counts;
  for (const Weight& weight : weights) {
    if (weight.is_parameter())
      counts[{weight.role, std::string(name_of(weight.type.dtype)) + other_types_text(weight)}] +=
          weight.type.elements(0);
  }
  std::vector<Row> rows;
  rows.reserve(counts.size());
  for (const auto& [kind, count] : counts) {
    rows.push_back({rows.empty() ? "weights" : "",
                    fmt::format("{} {}: {}", count_text(count),
                                kRoles.at(static_cast<std::size_t>(kind.first)), kind.second)});
  }
  return rows;
}

std::vector<Row> fact_rows(const Summary& summary, const Program& program) {
  std::vector<Row> facts = {{"loss", summary.loss}, {"layout", layout_text(summary, program)}};
  std::ranges::move(weight_rows(program.weights), std::back_inserter(facts));
  if (program.tensor_parallel() > 1) {
    facts.push_back(
        {"split", fmt::format("{} of the weights{}", percent(summary.split_share),
                              summary.splits_sequence ? ", and the sequence between their regions" : "")});
    for (const std::string& reason : summary.split_reasons) facts.push_back({"", reason});
  }
  facts.push_back(
      {"expected",
       fmt::format("{} a step by {} costs, {} idle; memory is for {}", seconds_text(summary.step_seconds),
                   summary.measured_costs ? "measured" : "estimated", percent(summary.idle_share),
                   kOptimizers.at(summary.optimizer_states))});
  if (const Throughput& speed = summary.throughput; speed.rows_per_second > 0)
    facts.push_back(
        {"", fmt::format("{} {}, {} MFU", rate_text(speed), rate_unit(speed), percent(speed.peak_share))});
  if (const std::vector<std::int64_t> bytes = process_bytes(summary, program); !bytes.empty()) {
    facts.push_back({"", fmt::format("{} for the largest process, with the runtime and its shared memory",
                                     bytes_text(std::ranges::max(bytes)))});
  }
  if (summary.launches > 0) {
    facts.push_back(
        {"launches",
         fmt::format("{} for one micro-batch's forward and backward{}", counted(summary.launches, "kernel"),
                     summary.busiest_layer.empty() ? ""
                                                   : fmt::format(", {} of them in {}", summary.layer_launches,
                                                                 summary.busiest_layer))});
  }
  if (summary.moved_bytes > 0) {
    facts.push_back({"moves", fmt::format("{} of the GPUs' memory in a step's forward and backward",
                                          bytes_text(summary.moved_bytes))});
  }
  if (summary.recomputed_operations > 0) {
    facts.push_back({"saving", fmt::format("the backward pass recomputes {}",
                                           counted(summary.recomputed_operations, "operation"))});
  }
  for (const std::string& note : summary.notes) facts.push_back({"note", note});
  return facts;
}

std::vector<Row> stage_rows(const Summary& summary) {
  double work = 0;
  for (const StageSummary& stage : summary.stages) work += stage.busy_seconds * stage.replicas;
  std::vector<Row> table = {{"stage", "modules", "weights", "memory", "work", "sends"}};
  for (int index = 0; index < std::ssize(summary.stages); ++index) {
    const StageSummary& stage = summary.stages[index];
    Row row = {std::to_string(index),
               "",
               count_text(stage.parameters),
               bytes_text(stage.peak_bytes),
               percent(work > 0 ? stage.busy_seconds * stage.replicas / work : 0),
               bytes_text(stage.sent_bytes)};
    for (int chunk = 0; chunk < std::ssize(summary.chunks); ++chunk) {
      if (summary.chunks[chunk].stage != index) continue;
      row[1] = (has_chunks(summary) ? chunk_name(summary, chunk) + ": " : "") + summary.chunks[chunk].modules;
      table.push_back(std::exchange(row, Row(2)));
    }
  }
  return table;
}

std::string plan_text(const Summary& summary, const Program& program) {
  return in_columns(fact_rows(summary, program)) + in_columns(stage_rows(summary));
}

std::vector<Row> memory_rows(const Summary& summary) {
  std::vector<Row> table = {
      {"stage", "weights", "gradients", "optimizer", "batch", "activations", "messages", "peak"}};
  for (const StageSummary& stage : summary.stages) {
    table.push_back({std::to_string(table.size() - 1), bytes_text(stage.weight_bytes),
                     bytes_text(stage.gradient_bytes), bytes_text(stage.optimizer_bytes),
                     bytes_text(stage.batch_bytes), bytes_text(stage.activation_bytes),
                     bytes_text(stage.message_bytes), bytes_text(stage.peak_bytes)});
  }
  return table;
}

std::string chart_text(const Summary& summary, int width) {
  Schedule schedule;
  for (const ChunkSummary& chunk : summary.chunks) schedule.stage_of_chunk.push_back(chunk.stage);
  for (const TaskSummary& task : summary.tasks) {
    schedule.tasks.push_back({task.chunk, task.phase, task.microbatch, task.start, task.end});
  }
  return text_chart(schedule, width);
}

std::string weights_text(const Summary& summary, const Program& program) {
  std::map<std::string, std::set<int>> stages;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == Instruction::Opcode::read && function.phase != Phase::prepare) {
        stages[instruction.name].insert(summary.chunks.at(function.chunk).stage);
      }
    }
  }
  std::vector<Row> table = {{"name", "type", "role", "stages"}};
  for (const Weight& weight : program.weights) {
    const auto reason = summary.weight_reasons.find(weight.name);
    const bool explained = reason != summary.weight_reasons.end();
    if (weight.role == WeightRole::constant && !explained && !weight.is_meta) continue;
    const std::set<int>& users = stages[weight.name];
    table.push_back(
        {weight.name, to_string(weight.type) + other_types_text(weight) + split_text(weight.placement.tensor),
         kRoles.at(static_cast<std::size_t>(weight.role)),
         users.empty() ? "none" : fmt::to_string(fmt::join(users, ",")), explained ? reason->second : ""});
    for (const std::string& alias : weight.aliases)
      table.push_back({alias, "", "", "", "tied to " + weight.name});
  }
  return in_columns(table);
}

std::string rank_text(const Program& program, int rank) {
  const RankProgram& own = program.ranks.at(rank);
  std::vector<Row> rows;
  rows.reserve(own.actions.size());
  for (const Action& action : own.actions) rows.push_back(action_row(program, action));
  return fmt::format("rank {}: stage {}, replica {}{}\n{}", rank, own.stage, own.replica,
                     program.tensor_parallel() > 1 ? fmt::format(", tensor rank {}", own.tensor_rank) : "",
                     in_columns(rows));
}

}  // namespace baton
