#pragma once

#include <map>

#include "compiler/ir/dialect.h"

namespace baton::tracing {

/// Gives the masks of `baton.select` the primes that stand for their counts. Two traces start from different
/// numbers, which shows whether anything else follows from a count.
class Selections {
 public:
  /// No model has such sizes by chance, and a tensor of this many elements is still cheap.
  static constexpr std::array<std::int64_t, 2> kStarts = {731'000, 863'000};

  explicit Selections(std::int64_t start = kStarts[0]) : last_(start) {}

  /// The same for masks that are computed in the same way.
  std::int64_t count_of(mlir::Value mask);
  const std::vector<std::int64_t>& primes() const { return primes_; }

 private:
  /// Equal for equal values. With `in_any_shape`, also for equal elements in another shape.
  int number_of(mlir::Value value, bool in_any_shape);

  std::int64_t last_;
  std::vector<std::int64_t> primes_;
  std::map<int, std::int64_t> counts_;
  std::map<std::vector<std::intptr_t>, int> numbers_;
  llvm::DenseMap<std::pair<mlir::Value, int>, int> known_;
};

}  // namespace baton::tracing
