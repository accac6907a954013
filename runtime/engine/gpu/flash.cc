#include "runtime/engine/gpu/flash.h"

#include "runtime/program/random_numbers.h"

namespace baton {
namespace {

using at::Tensor;

bool is_dense(const Flash& flash) {
  return flash.layout.size() == 1 && !flash.layout[0].call.query_starts.defined();
}

/// As the kernel takes it. Zeros make the heads a multiple of 8 wide, and change no score.
Tensor by_token(const Flash& flash, const Tensor& tensor) {
  const std::int64_t missing = -tensor.size(3) & 7;
  const Tensor tokens =
      missing == 0 ? tensor.transpose(1, 2) : at::constant_pad_nd(tensor.transpose(1, 2), {0, missing});
  return is_dense(flash) ? tokens : tokens.flatten(0, 1);
}

Tensor by_head(const Tensor& tokens, const Tensor& like) {
  return tokens.reshape({like.size(0), like.size(2), like.size(1), tokens.size(-1)})
      .narrow(3, 0, like.size(3))
      .transpose(1, 2);
}

FlashOperands operands_of(const Flash& flash) {
  return {by_token(flash, flash.attention.query), by_token(flash, flash.attention.key),
          by_token(flash, flash.attention.value)};
}

Tensor pick(const Tensor& all, const Tensor& tokens, std::int64_t axis = 0) {
  return tokens.defined() ? all.index_select(axis, tokens) : all;
}

FlashOperands pick(const FlashOperands& all, const FlashPart& part) {
  return {pick(all[0], part.queries), pick(all[1], part.keys), pick(all[2], part.keys)};
}

FlashCall call_of(const Flash& flash, const FlashPart& part) {
  FlashCall call = part.call;
  call.scale = flash.attention.scale;
  call.dropout = flash.dropout;
  call.seed = absorb<std::uint64_t>(flash.seed, &part - flash.layout.data());
  call.allows_cudnn = flash.allows_cudnn;
  return call;
}

/// Adds up what the parts give for the tokens along one axis.
class Sum {
 public:
  /// Unless a token `repeats`, within a part or among them, the parts only have to be put in their places.
  Sum(at::IntArrayRef sizes, const at::TensorOptions& options, bool repeats, std::int64_t axis = 0)
      : sizes_(sizes.vec()), options_(options), repeats_(repeats), axis_(axis) {}

  void add(const Tensor& tokens, const Tensor& part) {
    if (!tokens.defined() && !sum_.defined()) {
      sum_ = part;
    } else if (!repeats_) {
      sum_ = total().index_copy_(axis_, tokens, part);
    } else {
      sum_ = sum_.defined() ? sum_.to(at::kFloat) : at::zeros(sizes_, options_.dtype(at::kFloat));
      tokens.defined() ? sum_.index_add_(axis_, tokens, part.to(at::kFloat)) : sum_.add_(part);
    }
  }

  Tensor total() const { return sum_.defined() ? sum_.to(options_.dtype()) : at::zeros(sizes_, options_); }

 private:
  std::vector<std::int64_t> sizes_;
  at::TensorOptions options_;
  bool repeats_;
  std::int64_t axis_;
  Tensor sum_;
};

}  // namespace

std::array<Tensor, 2> flash_attention(const Flash& flash) {
  const Tensor& query = flash.attention.query;
  const FlashOperands all = operands_of(flash);
  Sum out(all[0].sizes(), query.options(), false);
  Sum logsumexp({query.size(1), query.size(0) * query.size(2)}, query.options().dtype(at::kFloat), false, 1);
  for (const FlashPart& part : flash.layout) {
    const std::array results = flash_forward(call_of(flash, part), pick(all, part));
    out.add(part.queries, results[0]);
    logsumexp.add(part.queries, results[1]);
  }
  return {by_head(out.total(), query),
          is_dense(flash)
              ? logsumexp.total()
              : logsumexp.total().view({query.size(1), query.size(0), query.size(2)}).transpose(0, 1)};
}

std::array<Tensor, 3> flash_attention_backward(const Flash& flash, const Tensor& grad, const Tensor& out,
                                               const Tensor& logsumexp) {
  const Attention& attention = flash.attention;
  const FlashOperands all = operands_of(flash);
  const std::array of_queries = {by_token(flash, grad), by_token(flash, out),
                                 is_dense(flash) ? logsumexp : logsumexp.transpose(0, 1).flatten(1)};
  const bool repeats = flash.layout.size() > 1 || std::ranges::any_of(flash.layout, &FlashPart::repeats_keys);
  std::array sums = {Sum(all[0].sizes(), grad.options(), false), Sum(all[1].sizes(), grad.options(), repeats),
                     Sum(all[2].sizes(), grad.options(), repeats)};
  for (const FlashPart& part : flash.layout) {
    const FlashOperands parts =
        flash_backward(call_of(flash, part), pick(all, part), pick(of_queries[0], part.queries),
                       pick(of_queries[1], part.queries), pick(of_queries[2], part.queries, 1));
    for (std::size_t index = 0; index < sums.size(); ++index)
      sums[index].add(index == 0 ? part.queries : part.keys, parts[index]);
  }
  return {by_head(sums[0].total(), attention.query), by_head(sums[1].total(), attention.key),
          by_head(sums[2].total(), attention.value)};
}

}  // namespace baton
