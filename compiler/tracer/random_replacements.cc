#include "compiler/tracer/interception.h"

namespace baton::tracing {
namespace {

using at::Tensor;
using Results = std::optional<Stack>;

Tensor draw_like(const char* distribution, const Tensor& like, double probability = 0) {
  const c10::ScalarType dtype = like.is_floating_point() ? like.scalar_type() : at::kFloat;
  return Interception::current().draw({distribution, probability, like.sizes().vec(), dtype, like});
}

c10::ScalarType dtype_of(const Call& call, c10::ScalarType usual) {
  const Tensor self = call.tensor("self");
  return call["dtype"].toOptional<c10::ScalarType>().value_or(self.defined() ? self.scalar_type() : usual);
}

/// For `rand`, `rand_like` and their kin.
Tensor draw_new(const char* distribution, const Call& call, c10::ScalarType dtype) {
  const Tensor self = call.tensor("self");
  return Interception::current().draw(
      {distribution, 0, self.defined() ? self.sizes().vec() : call["size"].toIntVector(), dtype, self});
}

Tensor as_tensor(const c10::IValue& value) {
  return value.isTensor() ? value.toTensor() : at::scalar_tensor(value.toScalar());
}

/// Stores the result in the first argument, if the operator works in place.
Results deliver(const Call& call, const Tensor& result) {
  return Stack{call.schema().is_mutable() ? call.arguments[0].toTensor().copy_(result) : result};
}

Results dropout(Call& call) {
  const Tensor input = call.arguments[0].toTensor();
  const double probability = call["p"].toDouble();
  TORCH_CHECK(probability >= 0 && probability <= 1, "a dropout probability must be in [0, 1], not ",
              probability);
  if (!call["train"].toOptional<bool>().value_or(true) || probability == 0) {
    if (call.family() != "native_dropout") return std::nullopt;
    return Stack{input.clone(), at::ones_like(input, at::kBool)};
  }
  const Tensor mask = probability == 1 ? at::zeros_like(input) : draw_like("dropout", input, probability);
  if (call.family() == "native_dropout") return Stack{input * mask, mask != 0};
  return deliver(call, input * mask);
}

Results uniform(Call& call) { return Stack{draw_new("uniform", call, dtype_of(call, at::kFloat))}; }

Results standard_normal(Call& call) { return Stack{draw_new("normal", call, dtype_of(call, at::kFloat))}; }

Results integers(Call& call) {
  const std::int64_t low = call.has("low") ? call["low"].toInt() : 0;
  const Tensor scaled = draw_new("uniform", call, at::kDouble) * (call["high"].toInt() - low);
  return Stack{(scaled.floor() + low).to(dtype_of(call, at::kLong))};
}

Results bernoulli(Call& call) {
  const Tensor self = call.tensor("self");
  if (call.has("p") && call["p"].isDouble() && self.is_floating_point()) {
    return deliver(call, draw_like("bernoulli", self, call["p"].toDouble()));
  }
  const Tensor probability = call.has("p") ? as_tensor(call["p"]) : self;
  return deliver(call, (draw_like("uniform", self) < probability).to(self.scalar_type()));
}

Results fill_uniform(Call& call) {
  const double from = call["from"].toDouble();
  return deliver(call, (draw_like("uniform", call.tensor("self")) * (call["to"].toDouble() - from)) + from);
}

Results fill_exponential(Call& call) {
  return deliver(call, at::log1p(-draw_like("uniform", call.tensor("self"))) / -call["lambd"].toDouble());
}

Results normal(Call& call) {
  const Tensor mean = as_tensor(call["mean"]).detach();
  const Tensor deviation = as_tensor(call["std"]).detach();
  const Tensor draws = call.has("size")
                           ? draw_new("normal", call, dtype_of(call, at::kFloat))
                           : draw_like("normal", call.has("self") ? call.tensor("self") : mean + deviation);
  return deliver(call, (draws * deviation) + mean);
}

Results attention_with_dropout(Call& call) {
  if (call["dropout_p"].toDouble() == 0) return std::nullopt;
  return Stack{dropping_attention(call)};
}

}  // namespace

const Replacements& random_replacements() {
  static const Replacements replacements = {
      {"bernoulli", bernoulli},
      {"bernoulli.p", bernoulli},
      {"bernoulli_.Tensor", bernoulli},
      {"bernoulli_.float", bernoulli},
      {"dropout", dropout},
      {"dropout_", dropout},
      {"exponential", fill_exponential},
      {"exponential_", fill_exponential},
      {"native_dropout", dropout},
      {"normal.Tensor_Tensor", normal},
      {"normal.Tensor_float", normal},
      {"normal.float_Tensor", normal},
      {"normal.float_float", normal},
      {"normal_", normal},
      {"normal_functional", normal},
      {"rand", uniform},
      {"rand_like", uniform},
      {"randint", integers},
      {"randint.low", integers},
      {"randint_like", integers},
      {"randint_like.low_dtype", integers},
      {"randn", standard_normal},
      {"randn_like", standard_normal},
      {"scaled_dot_product_attention", attention_with_dropout},
      {"uniform", fill_uniform},
      {"uniform_", fill_uniform},
  };
  return replacements;
}

}  // namespace baton::tracing
