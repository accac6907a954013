#include <ATen/CPUGeneratorImpl.h>

#include <limits>

#include "runtime/engine/gpu/flash_kernel.h"
#include "runtime/engine/gpu/operands.h"
#include "runtime/program/gpu.h"

namespace baton {
namespace {

using at::Tensor;

struct Sequence {
  std::int64_t first_query = 0;
  std::int64_t queries = 0;
  std::int64_t first_key = 0;
  std::int64_t keys = 0;
};

/// Also refuses what the real kernel does not take.
std::vector<Sequence> sequences_of(const FlashCall& call, const FlashOperands& operands) {
  const auto& [query, key, value] = operands;
  for (const Tensor& each : operands) {
    TORCH_CHECK(c10::isReducedFloatingType(each.scalar_type()) &&
                each.dim() == (call.query_starts.defined() ? 3 : 4) && each.size(-1) % 8 == 0 &&
                each.size(-1) <= kWidestFlashHead && suits_lanes(each, 8) && each.numel() > 0);
  }
  std::vector<Sequence> sequences;
  if (!call.query_starts.defined()) {
    for (std::int64_t row = 0; row < query.size(0); ++row)
      sequences.push_back({row * query.size(1), query.size(1), row * key.size(1), key.size(1)});
    return sequences;
  }
  const std::array starts = {call.query_starts.cpu(), call.key_starts.cpu()};
  const auto* queries = starts[0].const_data_ptr<std::int32_t>();
  const auto* keys = starts[1].const_data_ptr<std::int32_t>();
  const std::int64_t count = call.query_starts.numel() - 1;
  TORCH_CHECK(queries[count] == query.size(0) && keys[count] == key.size(0) && call.longest > 1);
  for (std::int64_t next = 0; next < count; ++next) {
    sequences.push_back(
        {queries[next], queries[next + 1] - queries[next], keys[next], keys[next + 1] - keys[next]});
    TORCH_CHECK(std::max(sequences.back().queries, sequences.back().keys) <= call.longest);
  }
  return sequences;
}

/// One sequence as [H, tokens, D] in float32, with a key and a value for each query head.
class Scores {
 public:
  Scores(const FlashCall& call, const FlashOperands& operands, const Sequence& sequence,
         const at::Generator& generator)
      : sequence_(sequence),
        query(of_queries(operands[0])),
        key(of_keys(operands[1]).repeat_interleave(operands[0].size(-2) / operands[1].size(-2), 0)),
        value(of_keys(operands[2]).repeat_interleave(operands[0].size(-2) / operands[1].size(-2), 0)),
        scores(query.matmul(key.mT()) * call.scale),
        keep(call.dropout == 0 ? at::ones({}, scores.options())
                               : at::rand(scores.sizes(), generator).ge(call.dropout).to(scores.device()) /
                                     (1 - call.dropout)) {
    const Tensor places = at::arange(sequence.keys, scores.options().dtype(at::kLong));
    const Tensor distances =
        places - at::arange(sequence.keys - sequence.queries, sequence.keys, places.options()).unsqueeze(1);
    const double hidden = -std::numeric_limits<double>::infinity();
    if (call.behind >= 0) scores.masked_fill_(distances < -call.behind, hidden);
    if (call.ahead >= 0) scores.masked_fill_(distances > call.ahead, hidden);
  }

  Tensor of_queries(const Tensor& all) const {
    return tokens_of(all, sequence_.first_query, sequence_.queries);
  }
  Tensor of_keys(const Tensor& all) const { return tokens_of(all, sequence_.first_key, sequence_.keys); }

 private:
  static Tensor tokens_of(const Tensor& all, std::int64_t first, std::int64_t count) {
    return all.flatten(0, -3).narrow(0, first, count).transpose(0, 1).to(at::kFloat);
  }

  Sequence sequence_;

 public:
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor scores;
  Tensor keep;
};

Tensor joined_like(const std::vector<Tensor>& parts, const Tensor& like) {
  const Tensor by_token = at::cat(parts, 1).unflatten(0, {like.size(-2), -1}).sum(1).transpose(0, 1);
  return at::empty_like(like).copy_(by_token.reshape(like.sizes()));
}

}  // namespace

std::array<Tensor, 2> emulated_flash_forward(const FlashCall& call, const FlashOperands& operands) {
  const at::Generator generator = at::detail::createCPUGenerator(call.seed);
  std::vector<Tensor> outs;
  std::vector<Tensor> logsumexps;
  for (const Sequence& sequence : sequences_of(call, operands)) {
    const Scores each(call, operands, sequence, generator);
    outs.push_back((each.scores.softmax(-1) * each.keep).matmul(each.value));
    logsumexps.push_back(each.scores.logsumexp(-1));
  }
  return {joined_like(outs, operands[0]),
          call.query_starts.defined() ? at::cat(logsumexps, 1) : at::stack(logsumexps)};
}

FlashOperands emulated_flash_backward(const FlashCall& call, const FlashOperands& operands,
                                      const Tensor& grad, const Tensor& out, const Tensor& logsumexp) {
  TORCH_CHECK(grad.is_contiguous() && out.is_contiguous(), "cuDNN's backward takes one layout of these");
  const at::Generator generator = at::detail::createCPUGenerator(call.seed);
  const Tensor by_head = call.query_starts.defined() ? logsumexp : logsumexp.transpose(0, 1).flatten(1);
  std::array<std::vector<Tensor>, 3> parts;
  for (const Sequence& sequence : sequences_of(call, operands)) {
    const Scores each(call, operands, sequence, generator);
    const Tensor given = each.of_queries(grad);
    const Tensor shares =
        (each.scores - by_head.narrow(1, sequence.first_query, sequence.queries).unsqueeze(2)).exp();
    const Tensor of_scores =
        shares * call.scale *
        ((given.matmul(each.value.mT()) * each.keep) - (given * each.of_queries(out)).sum(2, true));
    parts[0].push_back(of_scores.matmul(each.key));
    parts[1].push_back(of_scores.mT().matmul(each.query));
    parts[2].push_back((shares * each.keep).mT().matmul(given));
  }
  return {joined_like(parts[0], operands[0]), joined_like(parts[1], operands[1]),
          joined_like(parts[2], operands[2])};
}

}  // namespace baton
