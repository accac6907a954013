#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/engine/executor/optimizations.h"
#include "runtime/engine/executor/weight_store.h"
#include "runtime/engine/kernels/convolution.h"

namespace baton {

/// Sums one step's gradients into the store. The first part overwrites, so nothing is zeroed.
///
/// A product over few rows costs a whole pass over the gradient for little arithmetic. So its operands wait
/// for those of later micro-batches, as long as they take less memory than the gradient does.
class Gradients {
 public:
  Gradients(WeightStore& weights, const Optimizations& optimizations, bool as_gpu)
      : weights_(weights), optimizations_(optimizations), as_gpu_(as_gpu) {}

  void begin_step();
  void add(int weight, const at::Tensor& part);
  /// Adds the matrix product `a b`.
  void add_product(int weight, const at::Tensor& a, const at::Tensor& b);
  /// Adds to each expert's matrix the product of its routed tokens in `left`, transposed, with those in
  /// `right`.
  void add_expert_products(int weight, const at::Tensor& left, const at::Tensor& right,
                           const at::Tensor& loads);
  /// Adds the gradient of a convolution's filters, given its input and its output's gradient as images.
  void add_filters(int weight, const ConvolutionShape& shape, const at::Tensor& input,
                   const at::Tensor& grad);
  /// Adds each row of `rows` to the row that `indices` names, unless that is `skipped`.
  void add_rows(int weight, const at::Tensor& indices, const at::Tensor& rows, std::int64_t skipped);
  /// The sum so far, for the caller to add to.
  const at::Tensor& open(int weight);

  void finish(int weight);
  /// The next part overwrites again.
  void restart(int weight) { started_.at(weight) = false; }
  /// Where the weight's parts are summed.
  const at::Tensor& sum_of(int weight);

 private:
  /// Pairs of operands that are summed over their first axes.
  struct Waiting {
    /// Nothing for a matrix product.
    std::optional<ConvolutionShape> shape;
    std::vector<at::Tensor> lefts;
    std::vector<at::Tensor> rights;
    std::int64_t depth = 0;
    std::int64_t elements = 0;
  };

  /// Returns whether the gradient holds a sum already.
  bool start(int weight);
  void enqueue(int weight, const std::optional<ConvolutionShape>& shape, const at::Tensor& left,
               const at::Tensor& right);
  void flush(int weight);

  WeightStore& weights_;
  const Optimizations& optimizations_;
  bool as_gpu_;
  std::vector<bool> started_;
  std::vector<Waiting> waiting_;
};

}  // namespace baton
