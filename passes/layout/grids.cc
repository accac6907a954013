#include "passes/layout/grids.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "passes/layout/amounts.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using Replicas = std::vector<int>;

constexpr int kMostTensorParallelChosen = 8;

Replicas grid_of(const LayoutRequest& request, int default_stages, std::int64_t of_a_replica) {
  Replicas replicas = request.replicas.empty() ? Replicas{1} : request.replicas;
  if (replicas.size() == 1) {
    if (request.devices)
      default_stages = std::max(1, static_cast<int>(*request.devices / of_a_replica / replicas.front()));
    replicas.resize(request.stages.value_or(default_stages), replicas.front());
  } else if (request.stages && std::cmp_not_equal(*request.stages, replicas.size())) {
    throw UserError(
        fmt::format("--replicas has {} counts, but --stages is {}", replicas.size(), *request.stages),
        "give one count for all stages, or one for each");
  }
  const std::int64_t ranks = of_a_replica * std::reduce(replicas.begin(), replicas.end(), std::int64_t{0});
  if (request.devices && ranks != *request.devices) {
    throw UserError(fmt::format("--devices is {}, but the stages and their replicas make {}",
                                *request.devices, counted(ranks, "rank")),
                    "leave out --devices, or --stages and --replicas");
  }
  if (ranks > kMostDevices) {
    throw UserError(fmt::format("{} ranks are more than the {} that Baton runs", ranks, kMostDevices),
                    "pass fewer --replicas or --stages");
  }
  return replicas;
}

/// Empty where a replica is one rank.
std::string flags_of_a_replica(const Degrees& degrees) {
  std::vector<std::string> flags;
  if (degrees.context_parallel > 1)
    flags.push_back(fmt::format("--context-parallel {}", degrees.context_parallel));
  if (degrees.tensor_parallel > 1)
    flags.push_back(fmt::format("--tensor-parallel {}", degrees.tensor_parallel));
  return fmt::to_string(fmt::join(flags, " x "));
}

std::vector<Replicas> any_grids(const LayoutRequest& request, std::size_t named_cuts,
                                const Degrees& degrees) {
  const std::int64_t of_a_replica = std::int64_t{degrees.tensor_parallel} * degrees.context_parallel;
  if (request.devices && *request.devices % of_a_replica != 0) {
    throw UserError(
        fmt::format("--devices {} is no multiple of {}", *request.devices, flags_of_a_replica(degrees)),
        "ranks in all are stages x replicas x --context-parallel x --tensor-parallel");
  }
  if (!request.devices || !request.replicas.empty())
    return {grid_of(request, static_cast<int>(named_cuts) + 1, of_a_replica)};
  const auto places = static_cast<int>(*request.devices / of_a_replica);
  std::vector<Replicas> grids;
  for (int stages = 1; stages <= places; ++stages) {
    if (places % stages == 0 && stages == request.stages.value_or(stages))
      grids.emplace_back(stages, places / stages);
  }
  if (grids.empty()) {
    throw UserError(fmt::format("--devices {} is no multiple of --stages {}{}", *request.devices,
                                *request.stages, of_a_replica > 1 ? " x " + flags_of_a_replica(degrees) : ""),
                    "leave out --stages, or give each stage its count with --replicas");
  }
  return grids;
}

bool leaves_ranks_open(const LayoutRequest& request) {
  return request.devices && request.replicas.size() <= 1 && (!request.stages || request.replicas.empty());
}

std::int64_t ranks_named(const LayoutRequest& request) {
  return std::int64_t{request.stages.value_or(1)} * (request.replicas.empty() ? 1 : request.replicas.front());
}

[[noreturn]] void refuse_expert_degree(int degree, const Replicas& replicas) {
  if (std::ranges::min(replicas) != std::ranges::max(replicas))
    throw UserError("--expert-parallel cannot go with unequal --replicas",
                    "give every stage as many replicas, or pass --expert-parallel 1");
  std::vector<int> fitting;
  for (int each = 1; each <= replicas.front(); ++each) {
    if (replicas.front() % each == 0) fitting.push_back(each);
  }
  throw UserError(fmt::format("--expert-parallel {} does not divide a stage's {}", degree,
                              counted(replicas.front(), "replica")),
                  fmt::format("pass --expert-parallel {}, or --replicas {}", fmt::join(fitting, " or "),
                              (replicas.front() + degree - 1) / degree * degree));
}

}  // namespace

std::vector<Replicas> grids_of(const LayoutRequest& request, std::size_t named_cuts, const Degrees& degrees,
                               int expert_parallel) {
  std::vector<Replicas> grids = any_grids(request, named_cuts, degrees);
  if (std::max(degrees.context_parallel, degrees.sequence_chunks) > 1 &&
      std::ranges::min(grids.front()) != std::ranges::max(grids.front()))
    throw UserError("--context-parallel and --sequence-chunks cannot go with unequal --replicas",
                    "give every stage as many replicas");
  for (int& count : std::views::join(grids)) count *= degrees.context_parallel;
  const Replicas widest = grids.front();
  std::erase_if(grids, [&](const Replicas& replicas) {
    return expert_parallel > 1 && (std::ranges::min(replicas) != std::ranges::max(replicas) ||
                                   replicas.front() % expert_parallel != 0);
  });
  if (grids.empty()) refuse_expert_degree(expert_parallel, widest);
  return grids;
}

std::vector<int> open_expert_degrees(const LayoutRequest& request, std::int64_t experts) {
  std::vector<int> degrees;
  if (request.expert_parallel || !request.devices) return degrees;
  for (int degree = 2; degree <= std::min<std::int64_t>(experts, *request.devices); ++degree) {
    if (experts % degree == 0 && *request.devices % degree == 0) degrees.push_back(degree);
  }
  return degrees;
}

std::vector<int> open_tensor_degrees(const LayoutRequest& request, std::optional<int> devices_per_node) {
  std::vector<int> degrees;
  if (request.tensor_parallel || !leaves_ranks_open(request)) return degrees;
  const std::int64_t taken = ranks_named(request) * request.context_parallel.value_or(1);
  for (int tensor_parallel = 2; tensor_parallel <= kMostTensorParallelChosen; tensor_parallel *= 2) {
    if (*request.devices % (taken * tensor_parallel) == 0 &&
        devices_per_node.value_or(tensor_parallel) % tensor_parallel == 0)
      degrees.push_back(tensor_parallel);
  }
  return degrees;
}

std::vector<Degrees> open_sequence_degrees(const LayoutRequest& request, std::int64_t length,
                                           std::optional<int> devices_per_node) {
  // Smaller parts make inefficient matmuls.
  constexpr std::int64_t kLeastTokens = 512;
  constexpr std::int64_t kMostChunks = 16;
  constexpr std::int64_t kChunksForAStage = 4;
  std::vector<Degrees> open;
  if (request.context_parallel || request.sequence_chunks || request.devices.value_or(1) == 1) return open;
  const int given = request.tensor_parallel.value_or(1);
  LayoutRequest cut = request;
  for (int parts = 2; leaves_ranks_open(request) && parts * kLeastTokens <= length &&
                      *request.devices % (ranks_named(request) * given * parts) == 0;
       parts *= 2) {
    cut.context_parallel = parts;
    open.push_back({given, parts});
    for (const int tensor_parallel : open_tensor_degrees(cut, devices_per_node))
      open.push_back({tensor_parallel, parts});
  }
  const int stages = request.stages.value_or(*request.devices / given);
  const std::int64_t chunks = std::min({kChunksForAStage * stages, length / kLeastTokens, kMostChunks});
  if (stages > 1 && chunks > 1) open.push_back({given, 1, static_cast<int>(chunks)});
  return open;
}

}  // namespace baton
