#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

#include <algorithm>

#include "runtime/engine/kernels/by_autograd.h"
#include "runtime/engine/kernels/scans.h"

namespace baton::scans {
namespace {

using at::Tensor;

/// Bounds the largest tensor of a block of tokens, and so what autograd keeps.
constexpr std::int64_t kBlockElements = 1 << 24;
constexpr std::int64_t kChunk = 64;

/// `tensor` moved `count` tokens on.
Tensor delayed(const Tensor& tensor, std::int64_t count, double filler) {
  std::vector<std::int64_t> widths(2 * (tensor.dim() - 1));
  widths.end()[-2] = count;
  return at::constant_pad_nd(tensor, widths, filler).narrow(1, 0, tensor.size(1));
}

/// Within a chunk the tokens meet in matmuls, and only the chunks follow each other.
struct LinearAttention {
  static constexpr std::size_t kWeight = -1;

  static Tensor first_state(const Tensors& x) {
    return x[2].new_zeros({x[2].size(0), x[2].size(2), x[1].size(3), x[2].size(3)});
  }
  static std::int64_t elements_of_a_token(const Tensors& x) {
    return x[2].size(0) * x[2].size(2) * std::max({kChunk * x[3].size(3), x[1].size(3), x[2].size(3)});
  }

  static Tensors run(const Tensors& x, const Tensor& starts) {
    const std::int64_t length = starts.size(1);
    const std::int64_t heads = x[2].size(2);
    // To [sequences, heads, chunks, tokens, width].
    const auto chunked = [&](const Tensor& tensor) {
      return at::constant_pad_nd(tensor.transpose(1, 2), {0, 0, 0, (kChunk - (length % kChunk)) % kChunk})
          .unflatten(2, {-1, kChunk});
    };
    const auto for_all_heads = [&](const Tensor& tensor) {
      return tensor.unsqueeze(2).expand({-1, -1, heads / tensor.size(1), -1, -1, -1}).flatten(1, 2);
    };
    const Tensor query = for_all_heads(chunked(x[0]));
    const Tensor key = for_all_heads(chunked(x[1]));
    const Tensor decayed = chunked(x[3]).cumsum(3);
    const Tensor sequence = chunked(starts.unsqueeze(-1).unsqueeze(-1)).cumsum(3);
    const Tensor between = (decayed.unsqueeze(4) - decayed.unsqueeze(3))
                               .masked_fill(~sequence.eq(sequence.mT()).tril().unsqueeze(-1), -INFINITY)
                               .exp();
    const auto scores = [&](const Tensor& left) {
      return between.size(-1) == 1 ? left.matmul(key.mT()) * between.squeeze(-1)
                                   : (left.unsqueeze(4) * key.unsqueeze(3) * between).sum(-1);
    };
    const Tensor from_start = decayed.exp() * sequence.eq(0);
    Tensor written = chunked(x[2]);
    Tensors erased;
    if (x[4].defined()) {
      const Tensor beta = chunked(x[4].unsqueeze(-1));
      const Tensor system = scores(key * beta);
      const auto solved = [&](const Tensor& right) {
        return at::linalg_solve_triangular(system, right * beta, /*upper=*/false, true,
                                           /*unitriangular=*/true);
      };
      written = solved(written);
      erased = solved(key * from_start).unbind(2);
    }
    const Tensors to_end = (key * between.select(3, -1)).mT().unbind(2);
    const Tensors kept = from_start.select(3, -1).unsqueeze(-1).unbind(2);
    Tensors updates = written.unbind(2);
    Tensors states = {x[5]};
    for (std::size_t chunk = 0; chunk < updates.size(); ++chunk) {
      if (!erased.empty()) updates[chunk] = updates[chunk] - erased[chunk].matmul(states.back());
      states.push_back(to_end[chunk].matmul(updates[chunk]).addcmul(states.back(), kept[chunk]));
    }
    const Tensor out =
        (query * from_start).matmul(at::stack(at::TensorList(states).slice(0, updates.size()), 2)) +
        scores(query).matmul(at::stack(updates, 2));
    return {out.flatten(2, 3).narrow(2, 0, length).transpose(1, 2), states.back()};
  }
};

/// A parallel prefix scan, in which each round doubles the tokens that a state has seen.
struct SelectiveScan {
  static constexpr std::size_t kWeight = 2;

  static Tensor first_state(const Tensors& x) {
    return x[0].new_zeros({x[0].size(0), 1, x[2].size(0), x[2].size(1)});
  }
  static std::int64_t elements_of_a_token(const Tensors& x) { return 4 * x[0].size(0) * x[2].numel(); }

  static Tensors run(const Tensors& x, const Tensor& starts) {
    Tensor decay = (x[1].unsqueeze(-1) * x[2]).exp() * (~starts).unsqueeze(-1).unsqueeze(-1);
    Tensor states = x[0].unsqueeze(-1) * x[3].unsqueeze(2);
    for (std::int64_t seen = 1; seen < starts.size(1); seen *= 2) {
      states = states.addcmul(decay, delayed(states, seen, 0));
      decay = decay * delayed(decay, seen, 1);
    }
    states = states.addcmul(decay, x[5]);
    return {(states * x[4].unsqueeze(2)).sum(-1), states.narrow(1, -1, 1).clone()};
  }
};

/// Runs a scan on one block of tokens after another. `Scan::run` takes a state after the operands, and gives
/// the next after its result.
template <class Scan>
class Blocks {
 public:
  Blocks(Tensors operands, Tensor starts)
      : operands_(std::move(operands)), starts_(std::move(starts)), type_(operands_[0].scalar_type()) {
    for (Tensor& operand : operands_) {
      if (operand.defined()) operand = operand.to(at::toOpMathType(type_));
    }
    const std::int64_t fitting =
        kBlockElements / std::max<std::int64_t>(1, Scan::elements_of_a_token(operands_));
    tokens_ = std::max(kChunk, fitting / kChunk * kChunk);
    states_ = {Scan::first_state(operands_)};
  }

  Tensor forward() {
    Tensors outputs;
    for (std::int64_t block = 0; block < count(); ++block) outputs.push_back(advance(block));
    return at::cat(outputs, 1).to(type_);
  }

  Tensors backward(const Tensor& grad) {
    for (std::int64_t block = 0; block + 1 < count(); ++block) advance(block);
    Tensors sums;
    for (const Tensor& operand : operands_)
      sums.push_back(operand.defined() ? at::zeros_like(operand) : Tensor());
    Tensor of_state;
    for (std::int64_t block = count() - 1; block >= 0; --block) {
      const Tensors found =
          gradients_by_autograd([&](const Tensors& x) { return Scan::run(x, part(starts_, block)); },
                                operands_of(block), {part(grad, block).to(sums[0].dtype()), of_state});
      of_state = found.back();
      for (std::size_t index = 0; index < sums.size(); ++index) {
        if (sums[index].defined()) part(sums, index, block).add_(found[index]);
      }
    }
    return sums;
  }

 private:
  std::int64_t count() const { return (starts_.size(1) + tokens_ - 1) / tokens_; }
  Tensor part(const Tensor& whole, std::int64_t block) const {
    return whole.slice(1, block * tokens_, (block + 1) * tokens_);
  }
  Tensor part(const Tensors& all, std::size_t index, std::int64_t block) const {
    return index == Scan::kWeight || !all[index].defined() ? all[index] : part(all[index], block);
  }

  Tensors operands_of(std::int64_t block) const {
    Tensors parts;
    for (std::size_t index = 0; index < operands_.size(); ++index)
      parts.push_back(part(operands_, index, block));
    parts.push_back(states_[block]);
    return parts;
  }

  Tensor advance(std::int64_t block) {
    const Tensors results = Scan::run(operands_of(block), part(starts_, block));
    states_.push_back(results[1]);
    return results[0];
  }

  Tensors operands_;
  Tensor starts_;
  at::ScalarType type_;
  std::int64_t tokens_ = 0;
  /// Before each block.
  Tensors states_;
};

template <class Scan>
constexpr Kernel kInBlocks = {
    [](const Tensors& operands, const Tensor& starts) { return Blocks<Scan>(operands, starts).forward(); },
    [](const Tensor& grad, const Tensors& operands, const Tensor& starts) {
      return Blocks<Scan>(operands, starts).backward(grad);
    }};

Tensor causal_conv(const Tensors& x, const Tensor& starts) {
  const Tensor sequence = starts.cumsum(1).unsqueeze(-1);
  const Tensors taps = x[1].to(at::toOpMathType(x[0].scalar_type())).flip(1).unbind(1);
  Tensor out = x[2].defined() ? x[2].addcmul(x[0], taps[0]) : x[0] * taps[0];
  for (std::int64_t back = 1; back < std::ssize(taps); ++back)
    out = out.addcmul(delayed(x[0], back, 0).masked_fill(sequence.ne(delayed(sequence, back, -1)), 0),
                      taps[back]);
  return out.to(x[0].scalar_type());
}

Tensors causal_conv_backward(const Tensor& grad, const Tensors& operands, const Tensor& starts) {
  return gradients_by_autograd([&](const Tensors& x) { return Tensors{causal_conv(x, starts)}; }, operands,
                               {grad});
}

}  // namespace

const Kernel kPortableLinearAttention = kInBlocks<LinearAttention>;
const Kernel kPortableSelectiveScan = kInBlocks<SelectiveScan>;
const Kernel kPortableCausalConv = {causal_conv, causal_conv_backward};

}  // namespace baton::scans
