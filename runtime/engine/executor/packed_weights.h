#pragma once

#include <map>
#include <utility>
#include <vector>

#include "runtime/engine/executor/weight_store.h"
#include "runtime/engine/kernels/convolution.h"
#include "runtime/engine/kernels/matrix.h"
#include "runtime/program/program.h"

namespace baton {

/// Weights in the order in which kernels read them, packed once for all micro-batches of a step. An operand
/// is known as a weight by its address, so any view of one counts.
class PackedWeights {
 public:
  /// Drops the last step's copies. Before the first call nothing counts as a weight.
  void begin_step(const Program& program, const WeightStore& weights);

  /// Null unless `matrix` lies within a weight.
  const Panels* of_matrix(const Matrix& matrix);
  /// Null unless `filters` lies within a weight.
  const Panels* of_filters(const float* filters, const Convolution& convolution);

 private:
  bool holds(const float* data) const;

  /// The first address of each weight, and the one after its last, in order.
  std::vector<std::pair<const float*, const float*>> ranges_;
  std::map<Matrix, Panels> matrices_;
  std::map<std::pair<const float*, const Convolution*>, Panels> filters_;
};

}  // namespace baton
