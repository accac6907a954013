#include "runtime/engine/gpu/head.h"

#include "runtime/engine/gpu/emulation.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using at::Tensor;

/// cuBLAS is several times slower on an odd number of classes, such as GPT-2's.
Tensor with_whole_blocks(const Tensor& by_class) {
  if (!by_class.defined() || by_class.size(0) % kHeadAlignment == 0) return by_class;
  std::vector<std::int64_t> padding(2 * by_class.dim());
  padding.back() = kHeadAlignment - (by_class.size(0) % kHeadAlignment);
  return at::constant_pad_nd(by_class, padding);
}

Tensor scores_of(const Tensor& hidden, const Tensor& weight, const Tensor& bias) {
  return bias.defined() ? at::addmm(bias, hidden, weight.t()) : hidden.mm(weight.t());
}

}  // namespace

void multiply_into(Tensor sum, const Tensor& a, const Tensor& b, int beta) {
  note_matmul(a, b);
  if (sum.dtype() == a.dtype()) {
    sum.addmm_(a, b, beta);
  } else if (sum.is_cpu()) {
    sum.addmm_(a.to(sum.dtype()), b.to(sum.dtype()), beta);
  } else {
    at::addmm_out(sum, sum, a, b, sum.scalar_type(), beta);
  }
}

std::array<Tensor, 4> head_loss_by(const GpuKernels& kernels, const GpuKernel& kernel, const Head& head,
                                   bool keeps) {
  const std::int64_t tokens = head.hidden.size(0);
  const Tensor ignored = head.target.eq(head.ignore_index);
  const Tensor labels = head.target.to(at::kLong).masked_fill(ignored, -1);
  at::_assert_async((ignored | (labels.ge(0) & labels.lt(head.weight.size(0)))).all(), "a label is no class");
  const Tensor classes = at::full({}, head.weight.size(0), labels.options());
  const Tensor weight = with_whole_blocks(head.weight);
  const Tensor bias = with_whole_blocks(head.bias);
  const at::TensorOptions wide = head.hidden.options().dtype(at::kFloat);
  const auto [losses, slope, logsumexp, guesses] =
      std::array{at::empty({tokens}, wide), at::empty(head.hidden.sizes(), wide), at::empty({tokens}, wide),
                 at::empty_like(labels)};
  const std::int64_t step = keeps ? std::max<std::int64_t>(1, tokens) : head_block_side(weight.size(0));
  Tensor scores = weight.new_empty({0, weight.size(0)});
  for (std::int64_t first = 0; first < tokens; first += step) {
    const auto own = [&](const Tensor& all) { return all.slice(0, first, first + step); };
    const auto column = [&](const Tensor& all) { return own(all).unsqueeze(1); };
    scores.reset();
    scores = scores_of(own(head.hidden), weight, bias);
    kernels.launch(kernel, scores.sizes(), std::array{scores, column(labels), classes},
                   std::array{scores, column(losses), column(logsumexp), column(guesses)});
    multiply_into(own(slope), scores, weight, 0);
  }
  return {losses, slope, keeps ? scores.narrow(1, 0, head.weight.size(0)) : logsumexp, guesses};
}

Tensor add_head_gradients(const GpuKernels& kernels, const GpuKernel& kernel, const Head& head,
                          const Tensor& grad, const Tensor& logsumexp, const Tensor& sum) {
  const Tensor factors = grad.masked_fill(head.target.eq(head.ignore_index), 0).unsqueeze(1);
  const Tensor labels = head.target.to(at::kLong).unsqueeze(1);
  std::vector<Tensor> of_bias;
  const std::int64_t step = head_block_side(head.hidden.size(0));
  for (std::int64_t first = 0; first < sum.size(0); first += step) {
    const auto own = [&](const Tensor& all) {
      return all.defined() ? all.slice(0, first, first + step) : all;
    };
    const Tensor scores =
        scores_of(head.hidden, with_whole_blocks(own(head.weight)), with_whole_blocks(own(head.bias)));
    kernels.launch(kernel, scores.sizes(),
                   std::array{scores, labels - first, logsumexp.unsqueeze(1), factors}, std::array{scores});
    const Tensor of_scores = scores.narrow(1, 0, own(sum).size(0));
    multiply_into(own(sum), of_scores.t(), head.hidden, 1);
    if (head.bias.defined()) of_bias.push_back(of_scores.sum(0));
  }
  return head.bias.defined() ? at::cat(of_bias) : Tensor();
}

}  // namespace baton
