#include "compiler/tracer/autocast.h"
#include "compiler/tracer/interception.h"
#include "compiler/tracer/recording.h"
#include "runtime/engine/kernels/operators.h"

namespace baton::tracing {
namespace {

using at::Tensor;
using Results = std::optional<Stack>;

std::optional<Tensor> if_defined(const Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

struct AttentionOperands {
  Tensor query, key, value;
  /// Added to the scores, where defined.
  Tensor mask;
  double scale = 1;
};

AttentionOperands attention_operands(const Call& call) {
  AttentionOperands operands{Autocast::lowered(call.tensor("query")), Autocast::lowered(call.tensor("key")),
                             Autocast::lowered(call.tensor("value")), call.tensor("attn_mask")};
  operands.scale =
      call["scale"].toOptional<double>().value_or(1 / std::sqrt(double(operands.query.size(-1))));
  for (Tensor* shared : {&operands.key, &operands.value}) {
    // Multi-query attention, as in Falcon, broadcasts its one head without saying so.
    const bool has_one_head =
        shared->dim() == 4 && operands.query.dim() == 4 && shared->size(1) == 1 && operands.query.size(1) > 1;
    if (has_one_head || call["enable_gqa"].toBool())
      *shared = shared->repeat_interleave(operands.query.size(-3) / shared->size(-3), -3);
  }
  if (operands.mask.defined() && operands.mask.scalar_type() == at::kBool) {
    operands.mask = at::where(operands.mask, 0.0, -std::numeric_limits<double>::infinity());
  }
  if (operands.mask.defined()) operands.mask = operands.mask.to(operands.query.scalar_type());
  return operands;
}

/// Whether Baton's own operators take these operands. If so, the mask gets all four axes.
bool suits_one_operator(AttentionOperands& operands) {
  auto& [query, key, value, mask, scale] = operands;
  const bool alike = query.dim() == 4 && key.sizes() == value.sizes() && key.dim() == 4 &&
                     query.size(0) == key.size(0) && query.size(1) == key.size(1) &&
                     query.size(3) == key.size(3);
  if (!alike || (mask.defined() && mask.requires_grad())) return false;
  while (mask.defined() && mask.dim() < 4) mask = mask.unsqueeze(0);
  return true;
}

/// Attention from plain operators, which can drop out its weights and differentiate its mask.
Tensor decomposed_attention(const Call& call) {
  const auto [query, key, value, mask, scale] = attention_operands(call);
  Tensor scores = at::matmul(query * scale, key.transpose(-2, -1));
  if (mask.defined()) scores = scores + mask;
  if (call["is_causal"].toBool()) {
    const Tensor future = at::ones({query.size(-2), key.size(-2)}, at::kBool).triu(1);
    scores = scores.masked_fill(future, -std::numeric_limits<double>::infinity());
  }
  const Tensor weights = mask.defined() ? at::_safe_softmax(scores, -1) : scores.softmax(-1);
  return at::matmul(at::dropout(weights, call["dropout_p"].toDouble(), true), value);
}

Results fused_attention(Call& call) {
  AttentionOperands operands = attention_operands(call);
  auto& [query, key, value, mask, scale] = operands;
  // DeepSeek's values are narrower than its keys.
  const std::int64_t width = value.size(-1);
  if (width < key.size(-1)) value = at::constant_pad_nd(value, {0, key.size(-1) - width});
  if (!suits_one_operator(operands)) return Stack{decomposed_attention(call)};
  const Tensor out =
      std::get<0>(attention(query, key, value, if_defined(mask), call["is_causal"].toBool(), scale));
  return Stack{width < out.size(-1) ? out.slice(-1, 0, width) : out};
}

Results any_batch_norm(Call& call) {
  const Tensor input = call.tensor("input");
  const Tensor mean = call.tensor("running_mean");
  const Tensor variance = call.tensor("running_var");
  const std::optional<Tensor> weight = if_defined(call.tensor("weight"));
  const std::optional<Tensor> bias = if_defined(call.tensor("bias"));
  for (const Tensor& each : call.tensors() | std::views::drop(1)) {
    TORCH_CHECK(input.dim() >= 2 && each.numel() == input.size(1), "a batch norm of ", each.numel(),
                " channels got ", input.sizes());
  }
  const double eps = call["eps"].toDouble();
  Stack results;
  if (!call.has("training") || !call["training"].toBool()) {
    Recording::current().note_frozen_batch_norm();
    if (call.family() == "native_batch_norm") return std::nullopt;
    const auto [out, unused_mean, unused_scale] =
        at::native_batch_norm(input, weight, bias, mean, variance, false, 0, eps);
    results = {out, unused_mean, unused_scale};
  } else {
    const auto [out, batch_mean, scale, new_mean, new_variance] = batch_norm(
        input, weight, bias, if_defined(mean), if_defined(variance), call["momentum"].toDouble(), eps);
    const at::NoGradGuard no_grad;
    if (mean.defined()) mean.copy_(new_mean);
    if (variance.defined()) variance.copy_(new_variance);
    results = {out, batch_mean.detach(), scale.detach()};
  }
  results.resize(call.schema().returns().size());
  return results;
}

/// ATen clamps the norms in place, out of autograd's sight.
Results cosine_similarity(Call& call) {
  const std::int64_t axis = call["dim"].toInt();
  const auto unit = [&](const Tensor& vectors) {
    const Tensor norm = at::linalg_vector_norm(vectors, 2, axis, /*keepdim=*/true);
    return vectors / (norm + (norm.clamp_min(call["eps"].toDouble()) - norm).detach());
  };
  const std::vector<Tensor> both = at::broadcast_tensors({call.tensor("x1"), call.tensor("x2")});
  return Stack{(unit(both[0]) * unit(both[1])).sum(axis)};
}

/// One matmul whatever the input's strides are.
Results linear(Call& call) {
  const Tensor input = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  const Tensor bias = call.tensor("bias");
  if (input.dim() < 2 || weight.dim() != 2 || (bias.defined() && bias.dim() != 1)) return std::nullopt;
  const Tensor flat = input.flatten(0, -2);
  std::vector<std::int64_t> sizes = input.sizes().vec();
  sizes.back() = weight.size(0);
  return Stack{
      at::_unsafe_view(bias.defined() ? at::addmm(bias, flat, weight.t()) : at::mm(flat, weight.t()), sizes)};
}

/// LibTorch would repeat a frozen matrix for each sample, which hides that the tokens stay apart.
Results matmul(Call& call) {
  const Tensor left = call.tensor("self");
  const Tensor right = call.tensor("other");
  const auto folded = [](const Tensor& stack, const Tensor& matrix) {
    std::vector<std::int64_t> sizes = stack.sizes().vec();
    sizes.back() = matrix.size(1);
    return at::_unsafe_view(at::mm(stack.flatten(0, -2), matrix), sizes);
  };
  if (left.dim() > 2 && right.dim() == 2) return Stack{folded(left, right)};
  if (left.dim() == 2 && right.dim() > 2) return Stack{folded(right.mT(), left.t()).mT().contiguous()};
  return std::nullopt;
}

/// A traced file names the call that holds the cuDNN settings of the machine that traced it.
Results plain_convolution(Call& call) {
  constexpr int kArguments = 9;
  return Call::of("convolution", {call.arguments.begin(), call.arguments.begin() + kArguments}).run();
}

/// The random replacement has passed on it, so it is switched off.
Results idle_dropout(Call& call) {
  if (call["p"].toDouble() > 0) Recording::current().note_idle_dropout();
  return std::nullopt;
}

Results one_hot(Call& call) {
  const std::int64_t classes = call["num_classes"].toInt();
  if (classes < 0) return std::nullopt;
  // Unlike a comparison with each class, this fails on a label that is none.
  const Tensor labels = call.tensor("self").unsqueeze(-1);
  std::vector<std::int64_t> sizes = labels.sizes().vec();
  sizes.back() = classes;
  return Stack{at::zeros_like(labels).expand(sizes).scatter(-1, labels, 1)};
}

Results cross_entropy(Call& call) {
  // With a traced copy of the class weights, ATen smooths labels without a shape that depends on them.
  if (call.tensor("weight").defined()) call["weight"] = call.tensor("weight").clone();
  const Tensor scores = call.tensor("self");
  const Tensor labels = call.tensor("target");
  if (scores.dim() != 3 || scores.stride(1) != 1 ||
      labels.sizes() != at::IntArrayRef{scores.size(0), scores.size(2)})
    return std::nullopt;
  // Scores that were transposed for this call are taken as they lie, which saves copying them twice.
  call["self"] = scores.transpose(1, 2).flatten(0, 1);
  call["target"] = labels.flatten();
  const Tensor loss = call.run()[0].toTensor();
  return Stack{loss.dim() == 0 ? loss : loss.view(labels.sizes())};
}

Results dense_embedding(Call& call) {
  call["sparse"] = false;
  return std::nullopt;
}

bool is_mask(const c10::IValue& index) {
  return index.isTensor() && index.toTensor().defined() &&
         (index.toTensor().scalar_type() == at::kBool || index.toTensor().scalar_type() == at::kByte);
}

/// ONNX has no as_strided, so its exporter looks up each element of the flattened operand.
bool takes_all_in_order(const Tensor& self, const c10::IValue& index) {
  if (self.dim() != 1 || !index.isTensor() || !index.toTensor().defined() || is_mask(index)) return false;
  const Tensor& positions = index.toTensor();
  return positions.numel() == self.numel() && Recording::current().is_known(positions) &&
         positions.flatten().equal(at::arange(self.numel(), positions.options()));
}

void turn_masks_into_indices(Call& call) {
  c10::List<std::optional<Tensor>> indices;
  for (const c10::IValue& each : call["indices"].toListRef()) {
    if (!is_mask(each)) {
      indices.push_back(each.toOptional<Tensor>());
      continue;
    }
    for (const Tensor& positions : each.toTensor().nonzero().unbind(1)) indices.push_back(positions);
  }
  call["indices"] = indices;
}

Results index(Call& call) {
  if (const at::ArrayRef<c10::IValue> given = call["indices"].toListRef();
      given.size() == 1 && takes_all_in_order(call.tensor("self"), given[0])) {
    return Stack{call.tensor("self").reshape(given[0].toTensor().sizes()).clone()};
  }
  turn_masks_into_indices(call);
  return std::nullopt;
}

Results masked_select(Call& call) {
  const std::vector<Tensor> both = at::broadcast_tensors({call.tensor("self"), call.tensor("mask")});
  return Stack{both[0].index({both[1]})};
}

/// `x[mask] = number` keeps its shape, whatever the mask holds.
Results index_put(Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor values = call.tensor("values");
  const at::ArrayRef<c10::IValue> indices = call["indices"].toListRef();
  if (indices.size() != 1 || !is_mask(indices[0]) || values.numel() != 1 || call["accumulate"].toBool()) {
    turn_masks_into_indices(call);
    return std::nullopt;
  }
  Tensor mask = indices[0].toTensor().to(at::kBool);
  while (mask.dim() < self.dim()) mask = mask.unsqueeze(-1);
  const Tensor result = at::where(mask, values.reshape({}).to(self.scalar_type()), self);
  return Stack{call.schema().is_mutable() ? self.copy_(result) : result};
}

Replacements with_sample_replacements(Replacements own) {
  own.merge(Replacements(sample_replacements()));
  own.merge(Replacements(recurrent_replacements()));
  return own;
}

}  // namespace

Tensor dropping_attention(const Call& call) {
  const double probability = call["dropout_p"].toDouble();
  AttentionOperands operands = attention_operands(call);
  if (!Recording::is_active() || probability >= 1 || !suits_one_operator(operands))
    return decomposed_attention(call);
  const auto& [query, key, value, mask, scale] = operands;
  const Tensor keep =
      Interception::current().draw({"dropout",
                                    probability,
                                    {query.size(0), query.size(1), query.size(2), key.size(2)},
                                    query.scalar_type(),
                                    query});
  const c10::IValue none;
  return Call::of("baton::banded_attention",
                  {query, key, value, if_defined(mask), keep, none, none, none, none, none, query.size(2),
                   key.size(2), kNoBound, call["is_causal"].toBool() ? 0 : kNoBound, scale})
      .run()[0]
      .toTensor();
}

const Replacements& portable_replacements() {
  static const Replacements replacements = with_sample_replacements({
      {"_convolution", plain_convolution},
      {"_convolution.deprecated", plain_convolution},
      {"_native_batch_norm_legit", any_batch_norm},
      {"_native_batch_norm_legit.no_stats", any_batch_norm},
      {"_native_batch_norm_legit_no_training", any_batch_norm},
      {"batch_norm", any_batch_norm},
      {"cosine_similarity", cosine_similarity},
      {"cross_entropy_loss", cross_entropy},
      {"dropout", idle_dropout},
      {"dropout_", idle_dropout},
      {"embedding", dense_embedding},
      {"index.Tensor", index},
      {"index_put", index_put},
      {"index_put_", index_put},
      {"linear", linear},
      {"masked_select", masked_select},
      {"matmul", matmul},
      {"native_batch_norm", any_batch_norm},
      {"one_hot", one_hot},
      {"scaled_dot_product_attention", fused_attention},
  });
  return replacements;
}

}  // namespace baton::tracing
