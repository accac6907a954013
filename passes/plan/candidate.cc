#include "passes/plan/candidate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <utility>

#include "passes/schedule/simulator.h"

namespace baton {
namespace {

/// So that rounding decides nothing.
constexpr double least_gain = 1e-9;
/// Peaks that differ by less than this share are as good as equal.
constexpr double near_equal_memory = 0.1;

ChunkCost under_load(ChunkCost cost, double load) {
  if (load == 1) return cost;
  for (double* seconds : {&cost.forward_seconds, &cost.backward_seconds, &cost.weight_seconds})
    *seconds *= load;
  for (std::int64_t* bytes :
       {&cost.bytes_until_backward, &cost.bytes_until_weight, &cost.bytes_during_backward}) {
    *bytes = std::llround(static_cast<double>(*bytes) * load);
  }
  return cost;
}

std::int64_t fullest_stage_bytes(const Candidate& candidate) {
  std::vector<std::int64_t> bytes = peak_activation_bytes(candidate.pipeline, candidate.order);
  std::ranges::transform(bytes, candidate.pipeline.state_bytes(), bytes.begin(), std::plus());
  return std::ranges::max(bytes);
}

std::int64_t excess_of(const Candidate& candidate, std::int64_t peak_bytes) {
  return std::max<std::int64_t>(0, peak_bytes - candidate.memory.value_or(peak_bytes));
}

double obscurity_factor(const Candidate& candidate) {
  double sum = 0;
  for (const int place : candidate.bounds) sum += candidate.segments->obscurity(place);
  return 1 + (near_equal * sum / std::max(1, candidate.pipeline.chunk_count() - 1));
}

/// Tells cheaply for most bad cuts that they cannot beat `score`.
bool may_beat(const Candidate& candidate, const Score& score) {
  if (score.excess_bytes > 0)
    return excess_of(candidate, fullest_stage_bytes(candidate)) <= score.excess_bytes;
  const double most_seconds = score.merit_seconds * (1 - least_gain) / obscurity_factor(candidate);
  return std::ranges::max(candidate.pipeline.busy_seconds()) < most_seconds &&
         steady_step_seconds(candidate.pipeline, candidate.order) < most_seconds;
}

}  // namespace

bool Score::beats(const Score& other) const {
  if (excess_bytes != other.excess_bytes) return excess_bytes < other.excess_bytes;
  return merit_seconds < other.merit_seconds * (1 - least_gain);
}

void Candidate::cut_at(const Bounds& new_bounds) {
  bounds = new_bounds;
  pipeline.chunks.resize(bounds.size() - 1);
  for (std::size_t chunk = 0; chunk < pipeline.chunks.size(); ++chunk) {
    pipeline.chunks[chunk] = under_load(segments->between(bounds[chunk], bounds[chunk + 1]), loads[chunk]);
  }
}

void Candidate::rescore() {
  score.peak_bytes = fullest_stage_bytes(*this);
  score.excess_bytes = excess_of(*this, score.peak_bytes);
  score.seconds = steady_step_seconds(pipeline, order);
  score.merit_seconds = score.seconds * obscurity_factor(*this);
}

bool Candidate::try_bounds(const Bounds& new_bounds) {
  const Bounds old_bounds = bounds;
  const Score old_score = score;
  cut_at(new_bounds);
  if (may_beat(*this, old_score)) {
    rescore();
    if (score.beats(old_score)) return true;
  }
  cut_at(old_bounds);
  score = old_score;
  return false;
}

const Candidate& preferred(const std::vector<Candidate>& candidates) {
  std::vector<const Candidate*> left;
  left.reserve(candidates.size());
  for (const Candidate& candidate : candidates) left.push_back(&candidate);
  const auto keep_least = [&](double tolerance, const auto& measure) {
    const auto value = [&](const Candidate* candidate) { return static_cast<double>(measure(*candidate)); };
    const double most = value(std::ranges::min(left, {}, value)) * (1 + tolerance);
    std::erase_if(left, [&](const Candidate* candidate) { return value(candidate) > most; });
  };
  keep_least(0, [](const Candidate& each) { return each.score.excess_bytes; });
  keep_least(near_equal, [](const Candidate& each) { return each.score.seconds; });
  keep_least(0, [](const Candidate& each) { return each.pipeline.chunk_count(); });
  keep_least(near_equal_memory, [](const Candidate& each) { return each.score.peak_bytes; });
  keep_least(0, [](const Candidate& each) { return each.pipeline.microbatches; });
  keep_least(0, [](const Candidate& each) { return each.score.merit_seconds; });
  return *left.front();
}

Candidate fastest(std::vector<Candidate> candidates) {
  const Score best =
      std::ranges::min(candidates | std::views::transform(&Candidate::score), {},
                       [](const Score& score) { return std::pair(score.excess_bytes, score.seconds); });
  std::erase_if(candidates, [&](const Candidate& each) {
    return each.score.excess_bytes > best.excess_bytes || each.score.seconds > best.seconds * (1 + 1e-12);
  });
  return std::ranges::min(candidates, {}, [](const Candidate& each) {
    return std::pair(each.pipeline.chunk_count(), each.score.peak_bytes);
  });
}

}  // namespace baton
