#include "runtime/engine/kernels/head_loss.h"

#include <ATen/OpMathType.h>
#include <torch/library.h>

#include <algorithm>
#include <limits>

#include "runtime/engine/kernels/half_product.h"
#include "runtime/engine/kernels/matmul.h"
#include "runtime/engine/kernels/tensors.h"
#include "runtime/engine/kernels/vector_math.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;

/// The classes are taken in blocks whose logits stay small, and which are wide enough to multiply well.
class Blocks {
 public:
  explicit Blocks(const Head& head)
      : head_(head),
        wide_(at::toOpMathType(head.hidden.scalar_type())),
        hidden_(operand(head.hidden)),
        width_(std::clamp<std::int64_t>((head.hidden.is_cpu() ? kCpuScores : kGpuScores) /
                                            std::max<std::int64_t>(1, head.hidden.size(0)),
                                        kNarrowest, kWidest) /
               kHeadAlignment * kHeadAlignment) {}

  c10::ScalarType wide() const { return wide_; }
  const Tensor& hidden() const { return hidden_; }

  /// Calls `visit(first, weights, logits)` for each block. It may change the logits.
  void for_each(const auto& visit) const {
    for (std::int64_t first = 0; first < head_.weight.size(0); first += width_) {
      const Tensor weights = operand(head_.weight.slice(0, first, first + width_));
      const Tensor logits = product(hidden_, weights.t());
      if (head_.bias.defined()) logits.add_(head_.bias.slice(0, first, first + width_));
      visit(first, weights, logits);
    }
  }

  Tensor product(const Tensor& left, const Tensor& right) const {
    if (!head_.uses_own_matmul || !is_plain_float(left) || !is_plain_float(right))
      return operand(left).mm(right).to(wide_);
    const Tensor result = new_floats({left.size(0), right.size(1)});
    multiply(matrix_of(left), matrix_of(right), {mutable_floats_of(result), right.size(1)});
    return result;
  }

 private:
  static constexpr std::int64_t kCpuScores = 1 << 20;
  static constexpr std::int64_t kGpuScores = 1 << 25;
  static constexpr std::int64_t kNarrowest = 512;
  static constexpr std::int64_t kWidest = 8192;

  Tensor operand(const Tensor& tensor) const {
    return tensor.to(lacks_half_instructions(head_.hidden, head_.hidden) ? wide_
                                                                         : head_.hidden.scalar_type());
  }

  const Head& head_;
  c10::ScalarType wide_;
  Tensor hidden_;
  std::int64_t width_;
};

/// Where each row's label is in a block, and whether it is in it at all.
std::pair<Tensor, Tensor> labels_in(const Head& head, std::int64_t first, std::int64_t count) {
  const Tensor places = (head.target.to(at::kLong) - first).unsqueeze(1);
  return {places.clamp(0, count - 1), places.ge(0) & places.lt(count)};
}

bool is_dense_float(const Tensor& logits) { return is_plain_float(logits) && logits.is_contiguous(); }

/// Each row's largest logit and its first place, as columns.
std::tuple<Tensor, Tensor> best_of(const Tensor& logits) {
  if (!is_dense_float(logits)) return logits.max(1, /*keepdim=*/true);
  const Tensor best = new_floats({logits.size(0), 1});
  const Tensor places = at::empty_like(best, at::kLong);
  simd::for_items(logits.size(0), logits.size(1),
                  [all = floats_of(logits), width = logits.size(1), bests = mutable_floats_of(best),
                   guesses = places.mutable_data_ptr<std::int64_t>()](std::int64_t row) BATON_INLINE {
                    constexpr float kLeast = -std::numeric_limits<float>::infinity();
                    simd::Floats most = kLeast;
                    simd::Ints at = 0;
                    simd::for_vectors(0, width, [&](std::int64_t i, std::int64_t count) BATON_INLINE {
                      const simd::Floats own =
                          simd::padded(simd::load(all + (row * width) + i, count), count, kLeast);
                      at = own > most ? simd::lane_numbers() + static_cast<int>(i) : at;
                      most = own > most ? own : most;
                    });
                    bests[row] = __builtin_reduce_max(most);
                    guesses[row] = __builtin_reduce_min(most == bests[row] ? at : simd::Ints(INT32_MAX));
                  });
  return {best, places};
}

/// Makes the logits `exp(logit - reference) * factor`, and returns the rows' sums. `factors` may be
/// undefined.
Tensor exponentiate(const Tensor& logits, const Tensor& references, const Tensor& factors = {}) {
  if (!is_dense_float(logits)) {
    logits.sub_(references).exp_();
    return factors.defined() ? logits.mul_(factors).sum(1, true) : logits.sum(1, true);
  }
  const Tensor sums = new_floats({logits.size(0), 1});
  const std::array columns = {references.contiguous(),
                              factors.defined() ? factors.to(at::kFloat).contiguous() : factors};
  simd::for_items(logits.size(0), logits.size(1),
                  [all = mutable_floats_of(logits), width = logits.size(1), totals = mutable_floats_of(sums),
                   subtracted = floats_of(columns[0]),
                   multiplied = floats_of(columns[1])](std::int64_t row) BATON_INLINE {
                    const float reference = subtracted[row];
                    const float factor = multiplied != nullptr ? multiplied[row] : 1;
                    simd::Floats sum = 0;
                    simd::for_vectors(
                        row * width, (row + 1) * width, [&](std::int64_t i, std::int64_t count) BATON_INLINE {
                          const simd::Floats own =
                              simd::exp_of_negative(simd::load(all + i, count) - reference) * factor;
                          simd::store(all + i, own, count);
                          sum += simd::padded(own, count, 0);
                        });
                    totals[row] = simd::sum_of(sum);
                  });
  return sums;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> head_loss(const Tensor& hidden, const Tensor& weight,
                                                     const Optional& bias, const Tensor& target,
                                                     std::int64_t ignore_index) {
  return std::tuple_cat(head_loss_in_blocks({hidden, weight, bias.value_or(Tensor()), target, ignore_index}));
}

/// Makes a block's logits the gradient of the losses by them, each token's times its factor.
void differentiate(const Head& head, std::int64_t first, const Tensor& logits, const Tensor& logsumexp,
                   const Tensor& factors) {
  const auto [places, is_here] = labels_in(head, first, logits.size(1));
  exponentiate(logits, logsumexp.unsqueeze(1), factors);
  logits.scatter_add_(1, places, (factors * is_here).to(logits.dtype()).neg_());
}

std::tuple<Tensor, Tensor, Tensor, Tensor> keeping_head_loss(const Tensor& hidden, const Tensor& weight,
                                                             const Optional& bias, const Tensor& target,
                                                             std::int64_t ignore_index) {
  const Head head{hidden, weight, bias.value_or(Tensor()), target, ignore_index};
  const std::array results = head_loss_in_blocks(head);
  const Tensor counted = target.ne(ignore_index).unsqueeze(1).to(results[2].dtype());
  const Tensor kept = hidden.new_empty({hidden.size(0), weight.size(0)});
  Blocks(head).for_each([&](std::int64_t first, const Tensor& /*weights*/, const Tensor& logits) {
    differentiate(head, first, logits, results[2], counted);
    kept.narrow(1, first, logits.size(1)).copy_(logits);
  });
  return {results[0], results[1], kept, results[3]};
}

std::tuple<Tensor, Tensor> head_loss_backward(const Tensor& grad, const Tensor& logsumexp,
                                              const Tensor& hidden, const Tensor& weight,
                                              const Optional& bias, const Tensor& target,
                                              std::int64_t ignore_index) {
  const Tensor whole = at::empty(weight.sizes(), weight.options());
  return {whole, head_gradients({hidden, weight, bias.value_or(Tensor()), target, ignore_index}, grad,
                                logsumexp, [&](std::int64_t first, const Tensor& rows) {
                                  whole.narrow(0, first, rows.size(0)).copy_(rows);
                                })};
}

}  // namespace

std::array<Tensor, 4> head_loss_in_blocks(const Head& head) {
  const auto& [hidden, weight, bias, target, ignore_index, uses_own_matmul] = head;
  const Blocks blocks(head);
  const at::TensorOptions wide = hidden.options().dtype(blocks.wide());
  const Tensor ignored = target.eq(ignore_index).unsqueeze(1);
  // This refuses a label that is no class.
  const Tensor wanted = weight.index_select(0, target.to(at::kLong).masked_fill(ignored.squeeze(1), 0));
  Tensor most = at::full({hidden.size(0), 1}, std::numeric_limits<float>::lowest(), wide);
  Tensor guesses = at::zeros_like(ignored, at::kLong);
  Tensor labelled = at::zeros_like(most);
  const Tensor sum = at::zeros_like(most);
  const Tensor slope = at::zeros(hidden.sizes(), wide);
  blocks.for_each([&](std::int64_t first, const Tensor& weights, const Tensor& logits) {
    const auto [places, is_here] = labels_in(head, first, logits.size(1));
    labelled = at::where(is_here, logits.gather(1, places), labelled);
    const auto [best, guess] = best_of(logits);
    guesses = at::where(best > most, guess + first, guesses);
    const Tensor earlier = std::exchange(most, at::maximum(most, best));
    const Tensor shrinking = (earlier - most).exp_();
    sum.mul_(shrinking).add_(exponentiate(logits, most));
    slope.mul_(shrinking).add_(blocks.product(logits, weights));
  });
  const Tensor logsumexp = most + sum.log();
  return {(logsumexp - labelled).masked_fill_(ignored, 0).squeeze(1),
          slope.div_(sum).sub_(wanted).masked_fill_(ignored, 0), logsumexp.squeeze(1), guesses.squeeze(1)};
}

Tensor head_gradients(const Head& head, const Tensor& grad, const Tensor& logsumexp, const RowSink& sink) {
  const Blocks blocks(head);
  const Tensor factors = grad.masked_fill(head.target.eq(head.ignore_index), 0).unsqueeze(1);
  const Tensor of_bias = head.bias.defined() ? at::empty(head.bias.sizes(), head.bias.options()) : Tensor();
  blocks.for_each([&](std::int64_t first, const Tensor& /*weights*/, const Tensor& logits) {
    differentiate(head, first, logits, logsumexp, factors);
    sink(first, blocks.product(logits.t(), blocks.hidden()));
    if (of_bias.defined()) of_bias.narrow(0, first, logits.size(1)).copy_(logits.sum(0));
  });
  return of_bias;
}

TORCH_LIBRARY_FRAGMENT(baton, library) {
  const std::string forward =
      "(Tensor hidden, Tensor weight, Tensor? bias, Tensor target, int ignore_index) "
      "-> (Tensor, Tensor, Tensor, Tensor)";
  for (const char* name : {"head_loss", "head_loss.keeping"}) library.def((name + forward).c_str());
  library.def(
      "head_loss_backward(Tensor grad, Tensor logsumexp, Tensor hidden, Tensor weight, Tensor? bias, Tensor "
      "target, "
      "int ignore_index) -> (Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) {
  library.impl("head_loss", head_loss);
  library.impl("head_loss.keeping", keeping_head_loss);
  library.impl("head_loss_backward", head_loss_backward);
}

}  // namespace baton
