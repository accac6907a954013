#include "passes/layout/grids.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/layout/amounts.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using Replicas = std::vector<int>;

constexpr int kMostTensorParallelChosen = 8;

Replicas grid_of(const LayoutRequest& request, int default_stages, int tensor_parallel) {
  Replicas replicas = request.replicas.empty() ? Replicas{1} : request.replicas;
  if (replicas.size() == 1) {
    if (request.devices) default_stages = std::max(1, *request.devices / tensor_parallel / replicas.front());
    replicas.resize(request.stages.value_or(default_stages), replicas.front());
  } else if (request.stages && std::cmp_not_equal(*request.stages, replicas.size())) {
    throw UserError(
        fmt::format("--replicas has {} counts, but --stages is {}", replicas.size(), *request.stages),
        "give one count for all stages, or one for each");
  }
  const std::int64_t ranks = tensor_parallel * std::reduce(replicas.begin(), replicas.end(), std::int64_t{0});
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

std::vector<Replicas> any_grids(const LayoutRequest& request, std::size_t named_cuts, int tensor_parallel) {
  if (request.devices && *request.devices % tensor_parallel != 0) {
    throw UserError(
        fmt::format("--devices {} is no multiple of --tensor-parallel {}", *request.devices, tensor_parallel),
        "ranks in all are stages x replicas x --tensor-parallel");
  }
  if (!request.devices || !request.replicas.empty())
    return {grid_of(request, static_cast<int>(named_cuts) + 1, tensor_parallel)};
  const int places = *request.devices / tensor_parallel;
  std::vector<Replicas> grids;
  for (int stages = 1; stages <= places; ++stages) {
    if (places % stages == 0 && stages == request.stages.value_or(stages))
      grids.emplace_back(stages, places / stages);
  }
  if (grids.empty()) {
    throw UserError(
        fmt::format("--devices {} is no multiple of --stages {}{}", *request.devices, *request.stages,
                    tensor_parallel > 1 ? fmt::format(" x --tensor-parallel {}", tensor_parallel) : ""),
        "leave out --stages, or give each stage its count with --replicas");
  }
  return grids;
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

std::vector<Replicas> grids_of(const LayoutRequest& request, std::size_t named_cuts, int tensor_parallel,
                               int expert_parallel) {
  std::vector<Replicas> grids = any_grids(request, named_cuts, tensor_parallel);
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
  if (request.tensor_parallel || !request.devices || request.replicas.size() > 1 ||
      (request.stages && !request.replicas.empty()))
    return degrees;
  const std::int64_t taken =
      std::int64_t{request.stages.value_or(1)} * (request.replicas.empty() ? 1 : request.replicas.front());
  for (int tensor_parallel = 2; tensor_parallel <= kMostTensorParallelChosen; tensor_parallel *= 2) {
    if (*request.devices % (taken * tensor_parallel) == 0 &&
        devices_per_node.value_or(tensor_parallel) % tensor_parallel == 0)
      degrees.push_back(tensor_parallel);
  }
  return degrees;
}

}  // namespace baton
