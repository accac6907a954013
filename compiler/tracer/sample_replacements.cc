// ATen computes these operators in ways that hide that they keep the samples apart.

#include "compiler/tracer/interception.h"
#include "compiler/tracer/recording.h"

namespace baton::tracing {
namespace {

using at::Tensor;
using Results = std::optional<Stack>;

std::optional<Tensor> optional_tensor(const Call& call, std::string_view name) {
  return call[name].toOptional<Tensor>();
}

/// ATen would fold the samples into the channels of a batch norm.
Results instance_norm(Call& call) {
  if (call.tensor("running_mean").defined()) return std::nullopt;
  const Tensor input = call.tensor("input");
  return Stack{at::group_norm(input, input.size(1), optional_tensor(call, "weight"),
                              optional_tensor(call, "bias"), call["eps"].toDouble())};
}

Results bilinear(Call& call) {
  const Tensor weight = call.tensor("weight");
  const Tensor bias = call.tensor("bias");
  const Tensor half =
      at::linear(call.tensor("input2"), weight.flatten(0, 1)).unflatten(-1, {weight.size(0), weight.size(1)});
  const Tensor whole = (half * call.tensor("input1").unsqueeze(-2)).sum(-1);
  return Stack{bias.defined() ? whole + bias : whole};
}

/// Bags of one size, as `F.embedding_bag` makes of a matrix of indices.
Results embedding_bag(Call& call) {
  enum Mode : std::uint8_t { kSum, kMean };
  const Tensor indices = call.tensor("indices");
  const Tensor offsets = call.tensor("offsets");
  const std::int64_t bags = offsets.numel() - (call["include_last_offset"].toBool() ? 1 : 0);
  const std::int64_t size = bags > 0 ? indices.numel() / bags : 0;
  call["sparse"] = false;
  if (size == 0 || size * bags != indices.numel() || call["scale_grad_by_freq"].toBool() ||
      !Recording::current().is_known(offsets) ||
      !offsets.equal(at::arange(offsets.numel(), offsets.options()) * size)) {
    return std::nullopt;
  }
  const Tensor table = call.tensor("weight");
  Tensor members = at::embedding(table, indices.reshape({bags, size}));
  if (const Tensor shares = call.tensor("per_sample_weights"); shares.defined())
    members = members * shares.reshape({bags, size, 1});
  const std::int64_t mode = call["mode"].toInt();
  const Tensor unused = at::zeros({0}, at::kLong);
  const auto deliver = [&](const Tensor& result) { return Stack{result, unused, unused, unused}; };
  if (!call.has("padding_idx") || call["padding_idx"].isNone()) {
    if (mode == kSum) return deliver(members.sum(1));
    return deliver(mode == kMean ? members.mean(1) : std::get<0>(members.max(1)));
  }
  const Tensor pads =
      indices.reshape({bags, size, 1}).eq(at::maybe_wrap_dim(call["padding_idx"].toInt(), table.size(0)));
  const Tensor counts = pads.logical_not().sum(1);
  if (mode == kSum) return deliver(members.masked_fill(pads, 0).sum(1));
  if (mode == kMean) return deliver(members.masked_fill(pads, 0).sum(1) / counts.clamp_min(1));
  return deliver(std::get<0>(members.masked_fill(pads, -INFINITY).max(1)).masked_fill(counts.eq(0), 0));
}

/// With `minlength`, as a balance loss counts its experts. An index past that is an error, where ATen's
/// result would grow.
Results bincount(Call& call) {
  const Tensor indices = call.tensor("self");
  const std::int64_t bins = call["minlength"].toInt();
  if (bins == 0 || call.tensor("weights").defined() || Recording::current().is_known(indices))
    return std::nullopt;
  return Stack{at::zeros({bins}, at::kLong)
                   .scatter_add(0, indices.to(at::kLong), at::ones(indices.sizes(), at::kLong))};
}

/// A model that is exported on a GPU or on the meta device counts integers, which CPUs have no kernel for.
Results histc(Call& call) {
  const Tensor values = call.tensor("self");
  if (values.is_floating_point()) return std::nullopt;
  return Stack{
      at::histc(values.to(at::kDouble), call["bins"].toInt(), call["min"].toScalar(), call["max"].toScalar())
          .to(values.scalar_type())};
}

Results refuse_max_norm(Call& /*call*/) {
  throw Untraceable(
      "max_norm rescales the embeddings that a batch looks up, which changes a parameter in the forward pass",
      "leave out max_norm, and bound the result instead: x * (max_norm / x.norm(dim=-1, "
      "keepdim=True)).clamp(max=1)");
}

/// ATen's choice of formula must not change with the number of samples, which are `x1`'s as a rule.
Results cdist(Call& call) {
  constexpr std::int64_t kMostForDirect = 25;
  constexpr std::int64_t kDirect = 2;
  if (call["compute_mode"].toOptional<std::int64_t>().value_or(0) == 0 &&
      call.tensor("x2").size(-2) <= kMostForDirect) {
    call["compute_mode"] = kDirect;
  }
  return std::nullopt;
}

}  // namespace

const Replacements& sample_replacements() {
  static const Replacements replacements = {
      {"bilinear", bilinear},
      {"bincount", bincount},
      {"cdist", cdist},
      {"embedding_bag", embedding_bag},
      {"embedding_bag.padding_idx", embedding_bag},
      {"histc", histc},
      {"instance_norm", instance_norm},
      {"embedding_renorm", refuse_max_norm},
      {"embedding_renorm_", refuse_max_norm},
  };
  return replacements;
}

}  // namespace baton::tracing
