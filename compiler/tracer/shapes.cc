#include "compiler/tracer/shapes.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>

namespace baton::tracing {
namespace {

using at::Tensor;
using Shape = std::vector<std::int64_t>;

Tensor meta(at::IntArrayRef sizes, const Tensor& like) {
  return at::empty(sizes, like.options().device(at::kMeta));
}

Tensor meta_like(const Tensor& tensor) {
  return Tensor(at::detail::empty_strided_meta(tensor.sizes(), tensor.strides(), tensor.scalar_type()));
}

/// Meta kernels leave this check to the devices' own, which would fail in the middle of a run.
void check_element_types(const Call& call) {
  static const std::set<std::string_view> products = {"addmm", "baddbmm", "bmm", "convolution", "mm", "mv"};
  if (!products.contains(call.family())) return;
  const std::vector<Tensor> operands = call.tensors();
  for (const Tensor& operand : operands) {
    TORCH_CHECK(operand.dtype() == operands[0].dtype(), call.family(), " got operands of the types ",
                operands[0].scalar_type(), " and ", operand.scalar_type());
  }
}

Stack convolution(const Call& call) {
  const Tensor input = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  const bool transposed = call["transposed"].toBool();
  const std::int64_t groups = call["groups"].toInt();
  const std::int64_t channels = transposed ? weight.size(0) : weight.size(1) * groups;
  TORCH_CHECK(input.dim() == weight.dim() && input.size(1) == channels, "a convolution with the weight ",
              weight.sizes(), " expects ", weight.dim(), " axes and ", channels, " channels, but got ",
              input.sizes());
  Shape sizes = {input.size(0), transposed ? weight.size(1) * groups : weight.size(0)};
  for (std::int64_t axis = 2; axis < input.dim(); ++axis) {
    const auto setting = [&](std::string_view name) {
      const Shape values = call[name].toIntVector();
      return values.at(values.size() == 1 ? 0 : axis - 2);
    };
    const std::int64_t reach = (setting("dilation") * (weight.size(axis) - 1)) + 1;
    const std::int64_t slack = input.size(axis) + (2 * setting("padding")) - reach;
    TORCH_CHECK(transposed || slack >= 0, "the input ", input.sizes(), " is smaller than the kernel ",
                weight.sizes());
    sizes.push_back(transposed ? ((input.size(axis) - 1) * setting("stride")) - (2 * setting("padding")) +
                                     reach + setting("output_padding")
                               : (slack / setting("stride")) + 1);
  }
  return {at::empty(sizes, input.options().device(at::kMeta), input.suggest_memory_format())};
}

/// Under autocast, a norm's weight and statistics keep float32 beside a half-precision input.
Tensor widest(const Call& call) { return call.tensor(call.tensor("weight").defined() ? "weight" : "input"); }

/// The gradients of an input, a weight and a bias, as far as `output_mask` asks for them.
Stack masked_gradients(const Call& call, const Shape& weight, const Shape& bias) {
  const Tensor input = call.tensor("input");
  const std::array shapes = {input.sizes().vec(), weight, bias};
  Stack results;
  for (const bool wanted : call["output_mask"].toBoolList()) {
    results.emplace_back(wanted ? meta(shapes.at(results.size()), results.empty() ? input : widest(call))
                                : Tensor());
  }
  return results;
}

Stack convolution_backward(const Call& call) {
  return masked_gradients(call, call.tensor("weight").sizes().vec(), {call.tensor("grad_output").size(1)});
}

Stack channel_norm_backward(const Call& call) {
  const Shape channels = {call.tensor("input").size(1)};
  return masked_gradients(call, channels, channels);
}

Stack layer_norm_backward(const Call& call) {
  const Shape normalized = call["normalized_shape"].toIntVector();
  return masked_gradients(call, normalized, normalized);
}

Stack layer_norm(const Call& call) {
  const Tensor input = call.tensor("input");
  const Shape normalized = call["normalized_shape"].toIntVector();
  const std::int64_t kept = input.dim() - std::ssize(normalized);
  TORCH_CHECK(kept >= 0 && input.sizes().slice(kept).equals(normalized), "a layer norm over ",
              at::IntArrayRef(normalized), " got ", input.sizes());
  Shape statistics = input.sizes().slice(0, kept).vec();
  statistics.resize(input.dim(), 1);
  return {meta(input.sizes(), input), meta(statistics, widest(call)), meta(statistics, widest(call))};
}

Stack frozen_batch_norm(const Call& call) {
  const Tensor input = call.tensor("input");
  return {at::empty_like(meta_like(input)), meta({0}, input), meta({0}, input)};
}

Stack embedding(const Call& call) {
  const Tensor indices = call.tensor("indices");
  const Tensor weight = call.tensor("weight");
  TORCH_CHECK(indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt,
              "an embedding expects int64 or int32 indices, but got ", indices.scalar_type());
  Shape sizes = indices.sizes().vec();
  sizes.push_back(weight.size(1));
  return {meta(sizes, weight)};
}

Stack embedding_backward(const Call& call) {
  const Tensor gradient = call.tensor("grad_output");
  return {meta({call["num_weights"].toInt(), gradient.size(-1)}, gradient)};
}

Stack grouped_mm(const Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor other = call.tensor("mat2");
  Shape sizes = {self.size(-2), other.size(-1)};
  if (self.dim() == other.dim())
    sizes.insert(sizes.begin(), (self.dim() == 2 ? call.tensor("offs") : self).size(0));
  return {meta(sizes, self)};
}

Stack histc(const Call& call) { return {meta({call["bins"].toInt()}, call.tensor("self"))}; }

Stack like_self(const Call& call) { return {at::empty_like(meta_like(call.tensor("self")))}; }

Stack dense_like_self(const Call& call) {
  const Tensor self = call.tensor("self");
  const auto dtype = call.has("dtype") ? call["dtype"].toOptional<c10::ScalarType>() : std::nullopt;
  return {meta(self.sizes(), self).to(dtype.value_or(self.scalar_type()))};
}

Stack index_select(const Call& call) {
  const Tensor self = call.tensor("self");
  const Tensor index = call.tensor("index");
  TORCH_CHECK(index.dim() <= 1 && (index.scalar_type() == at::kLong || index.scalar_type() == at::kInt),
              "index_select expects a vector of int64 or int32 indices");
  Shape sizes = self.sizes().vec();
  if (!sizes.empty()) sizes[at::maybe_wrap_dim(call["dim"].toInt(), self.dim())] = index.numel();
  return {meta(sizes, self)};
}

/// One element of each operand shows the result's type.
Stack pointwise(const Call& call) {
  Shape sizes;
  for (const Tensor& operand : call.tensors()) sizes = at::infer_size(sizes, operand.sizes());
  const Call small = call.with_tensors(
      [](const Tensor& operand) { return at::ones(Shape(operand.dim(), 1), operand.dtype()); });
  const Tensor first = call.tensors().front();
  const Tensor like = first.sizes().equals(sizes) ? meta_like(first) : meta(sizes, first);
  return with_tensors(small.run(),
                      [&](const Tensor& result) { return at::empty_like(like, result.dtype()); });
}

Stack run_on_zeros(const Call& call) {
  static std::map<std::string, Stack> cache;
  std::ostringstream key;
  key << call.op.operator_name();
  const auto describe = [](const Tensor& tensor) {
    return c10::str(tensor.dtype(), tensor.sizes(), tensor.strides());
  };
  for (const c10::IValue& argument : call.arguments) {
    const std::vector<Tensor> tensors = tensors_in({argument});
    if (tensors.empty() && !argument.isOptionalTensorList()) key << argument;
    for (const Tensor& tensor : tensors) key << (tensor.defined() ? describe(tensor) : "none");
    if (argument.isOptionalTensorList()) {
      for (const c10::IValue& item : argument.toListRef()) key << item.isNone();
    }
    key << ';';
  }
  if (const auto found = cache.find(key.str()); found != cache.end()) return found->second;
  const Call zeroed =
      call.with_tensors([](const Tensor& operand) { return at::zeros_like(meta_like(operand), at::kCPU); });
  return cache[key.str()] = with_tensors(zeroed.run(), meta_like);
}

std::optional<Stack> infer_by_rule(const Call& call) {
  // LibTorch has these meta kernels only in Python, and running them on zeros would take long.
  static const std::map<std::string_view, Stack (*)(const Call&)> rules = {
      {"convolution", convolution},
      {"convolution_backward", convolution_backward},
      {"_grouped_mm", grouped_mm},
      {"_safe_softmax", dense_like_self},
      {"flip", like_self},
      {"histc", histc},
      {"index_select", index_select},
      {"roll", dense_like_self},
      {"embedding", embedding},
      {"embedding_dense_backward", embedding_backward},
      {"floor_divide", pointwise},
      {"native_batch_norm", frozen_batch_norm},
      {"native_batch_norm_backward", channel_norm_backward},
      {"native_group_norm_backward", channel_norm_backward},
      {"native_layer_norm", layer_norm},
      {"native_layer_norm_backward", layer_norm_backward},
  };
  if (const auto rule = rules.find(call.family()); rule != rules.end()) return rule->second(call);
  try {
    Call on_meta = call.with_tensors(meta_like);
    if (on_meta.has("device")) on_meta["device"] = c10::Device(at::kMeta);
    return on_meta.run();
  } catch (const c10::Error&) {
    // There is no meta kernel, or it needs contents, or the CPU's fails too, with the message that users
    // know.
    return call.op.hasTag(at::Tag::pointwise) ? std::optional(pointwise(call)) : std::nullopt;
  }
}

}  // namespace

Stack infer_results(const Call& call) {
  check_element_types(call);
  const std::optional<Stack> by_rule = infer_by_rule(call);
  return with_tensors(by_rule ? *by_rule : run_on_zeros(call), [](const Tensor& result) {
    return meta_tensor(result.sizes(), result.strides(), result.scalar_type());
  });
}

std::optional<std::int64_t> count_results(const Call& call) {
  if (call.op.hasTag(at::Tag::dynamic_output_shape) && call.family() != "index") return std::nullopt;
  const std::optional<Stack> results = infer_by_rule(call);
  if (!results) return std::nullopt;
  std::int64_t count = 0;
  for (const Tensor& result : tensors_in(*results)) count += result.defined() ? result.numel() : 0;
  return count;
}

}  // namespace baton::tracing
