#pragma once

#include "compiler/tracer/unify.h"

namespace baton::tracing {

/// The samples and the variables of one trace.
struct TracePoint {
  std::int64_t samples = 0;
  std::vector<std::int64_t> variables;

  Extent extent() const { return {samples, variables}; }
};

/// Finds the sizes that give a series, from those that are known.
class Fitter {
 public:
  explicit Fitter(std::span<const TracePoint> points) : points_(points) {}

  void learn(Size size);
  /// Multiples, sums and products of known sizes, plus a number. Only those of the simplest kind that has
  /// any.
  std::vector<Size> polynomials(const Series& series) const;
  /// Multiples of a quotient of a known size, and what dividing leaves.
  std::vector<Size> quotients(const Series& series) const;
  /// The smaller or the larger of two known sizes, or of a number and a known size plus another.
  std::vector<Size> clamps(const Series& series) const;

 private:
  Series series_of(Size size) const;

  std::span<const TracePoint> points_;
  std::vector<std::pair<Size, Series>> known_;
};

}  // namespace baton::tracing
