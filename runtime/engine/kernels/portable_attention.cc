#include "runtime/engine/kernels/portable_attention.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/ones.h>

#include <limits>

namespace baton {
namespace {

at::Tensor widened(const at::Tensor& tensor) { return tensor.to(at::toOpMathType(tensor.scalar_type())); }

at::Tensor masked_scores(const at::Tensor& query, const at::Tensor& key,
                         const std::optional<at::Tensor>& mask, bool causal, double scale) {
  at::Tensor scores = widened(query).matmul(widened(key).mT()).mul_(scale);
  if (mask && mask->defined()) scores.add_(*mask);
  if (causal) {
    const at::Tensor future =
        at::ones({query.size(2), key.size(2)}, query.options().dtype(at::kBool)).triu(1);
    scores.masked_fill_(future, -std::numeric_limits<double>::infinity());
  }
  return scores;
}

/// Not from the logsumexp, which loses the sum beside a mask as large as the type's lowest value.
at::Tensor probabilities_of(const at::Tensor& scores) {
  return scores.softmax(-1).masked_fill_(scores.isneginf().all(-1, true), 0);
}

}  // namespace

at::Tensor attention_probabilities(const at::Tensor& query, const at::Tensor& key, const at::Tensor& mask,
                                   bool causal, double scale) {
  return probabilities_of(masked_scores(query, key, mask, causal, scale));
}

std::tuple<at::Tensor, at::Tensor> portable_attention(const at::Tensor& query, const at::Tensor& key,
                                                      const at::Tensor& value,
                                                      const std::optional<at::Tensor>& mask, bool causal,
                                                      double scale) {
  const at::Tensor scores = masked_scores(query, key, mask, causal, scale);
  const at::Tensor logsumexp = scores.logsumexp(-1);
  return {probabilities_of(scores).matmul(widened(value)).to(query.scalar_type()),
          logsumexp.masked_fill(logsumexp.isneginf(), 0)};
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> portable_attention_backward(
    const at::Tensor& grad, const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const std::optional<at::Tensor>& mask, const at::Tensor& out, const at::Tensor& logsumexp, bool causal,
    double scale) {
  const at::Tensor probabilities = probabilities_of(masked_scores(query, key, mask, causal, scale));
  const at::Tensor wide_grad = widened(grad);
  const at::Tensor grad_scores = wide_grad.matmul(widened(value).mT())
                                     .sub_(wide_grad.mul(out).sum(-1, true))
                                     .mul_(probabilities)
                                     .mul_(scale);
  const c10::ScalarType type = query.scalar_type();
  return {grad_scores.matmul(widened(key)).to(type), grad_scores.mT().matmul(widened(query)).to(type),
          probabilities.mT().matmul(wide_grad).to(type)};
}

}  // namespace baton
