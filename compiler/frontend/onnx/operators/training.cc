// Dropout and the losses.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

Values dropout(const Call& c) {
  const double ratio = c.has(1) ? c.reals_in(1).at(0) : c.real("ratio", 0.5);
  const bool training = c.integer_in(2, 0) != 0;
  if (!c.wants(1)) return {at::dropout(c[0], ratio, training)};
  if (!training || ratio == 0) return {c[0], at::ones_like(c[0], at::kBool)};
  const Tensor factors = at::dropout(at::ones_like(c[0]), ratio, training);
  return {c[0] * factors, factors != 0};
}

std::int64_t reduction_of(const Call& c) {
  const std::string name = c.text("reduction", "mean");
  if (name == "none") return at::Reduction::None;
  TORCH_CHECK(name == "mean" || name == "sum", c.op, " has no reduction ", name);
  return name == "mean" ? at::Reduction::Mean : at::Reduction::Sum;
}

std::int64_t ignored_label(const Call& c) { return c.integer("ignore_index", -100); }

Tensor negative_log_likelihood(const Call& c) {
  return at::nll_loss_nd(c[0], c[1].to(at::kLong), c.optional(2), reduction_of(c), ignored_label(c));
}

/// `label_smoothing` is not ONNX's: the reader adds it where the exporter's notes give it.
Values cross_entropy(const Call& c) {
  const Tensor loss = at::cross_entropy_loss(c[0], c[1].to(at::kLong), c.optional(2), reduction_of(c),
                                             ignored_label(c), c.real("label_smoothing", 0));
  return {loss, c.wants(1) ? c[0].log_softmax(1) : Tensor()};
}

}  // namespace

Handlers training_handlers() {
  return {
      {"Dropout", dropout},
      {"NegativeLogLikelihoodLoss", negative_log_likelihood},
      {"SoftmaxCrossEntropyLoss", cross_entropy},
  };
}

}  // namespace baton::onnx_frontend
