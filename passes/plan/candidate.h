#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "passes/plan/segments.h"
#include "passes/schedule/pipeline.h"

namespace baton {

/// Steps that differ by less than this share are as good as equal.
inline constexpr double near_equal = 0.01;

struct Score {
  /// By how much the fullest stage exceeds the budget.
  std::int64_t excess_bytes = 0;
  std::int64_t peak_bytes = 0;
  double seconds = 0;
  /// `seconds`, and up to `near_equal` more for cuts that lie deep inside modules.
  double merit_seconds = 0;

  bool beats(const Score& other) const;
};

/// A plan in the making.
struct Candidate {
  std::string schedule_name;
  const Segments* segments = nullptr;
  std::optional<std::int64_t> memory;
  /// For each chunk: its stage's `PlanRequest::load`.
  std::vector<double> loads;
  Pipeline pipeline;
  Order order;
  Bounds bounds;
  Score score;

  /// Moves the cuts, and leaves the score as it was.
  void cut_at(const Bounds& new_bounds);
  void rescore();
  /// Moves the cuts if that improves the score, and tells whether it did.
  bool try_bounds(const Bounds& new_bounds);
};

/// Of the candidates that are near the best: the fewest chunks, little memory, the fewest micro-batches.
const Candidate& preferred(const std::vector<Candidate>& candidates);

/// The fastest of those that exceed the budget least. Chunks and memory only break ties.
Candidate fastest(std::vector<Candidate> candidates);

}  // namespace baton
