// Operators that make a tensor from sizes and numbers, or draw it at random.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

/// Each size passes through the dispatcher, so that the tracer can follow the sample count.
Tensor shape(const Call& c) {
  const std::int64_t rank = c[0].dim();
  const auto clamped = [&](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  Tensors sizes;
  for (std::int64_t axis = clamped(c.integer("start", 0)); axis < clamped(c.integer("end", rank)); ++axis) {
    sizes.push_back(at::full({1}, c[0].size(axis), at::kLong));
  }
  if (sizes.empty()) return table_of({});
  return sizes.size() == 1 ? sizes[0] : at::cat(sizes);
}

Tensor constant_of_shape(const Call& c) {
  if (!c.has_attribute("value")) return at::zeros(c.integers_in(0), at::kFloat);
  const auto value = c.attribute<Tensor>("value");
  return at::full(c.integers_in(0), value.item(), value.scalar_type());
}

Tensor range(const Call& c) {
  if (!c[0].is_floating_point()) {
    const std::int64_t start = c.integer_in(0);
    const std::int64_t limit = c.integer_in(1);
    const std::int64_t step = c.integer_in(2);
    return at::arange(start, step > 0 ? std::max(start, limit) : std::min(start, limit), step,
                      c[0].scalar_type());
  }
  return at::arange(c[0].item(), c[1].item(), c[2].item(), c[0].scalar_type());
}

Tensor eye_like(const Call& c) {
  const Tensor diagonal = at::arange(c[0].size(0), at::kLong).unsqueeze(1) + c.integer("k", 0);
  return (diagonal == at::arange(c[0].size(1), at::kLong)).to(c.dtype("dtype", c[0].scalar_type()));
}

Tensor one_hot(const Call& c) {
  const std::int64_t depth = c.integer_in(1);
  const Tensor given = c[0].to(at::kLong).unsqueeze(-1);
  const Tensor hot = c.integer("checks_labels", 0) != 0
                         ? at::one_hot(given.squeeze(-1), depth) != 0
                         : at::where(given < 0, given + depth, given) == at::arange(depth, at::kLong);
  return at::where(hot, c[2].select(0, 1), c[2].select(0, 0)).movedim(-1, c.integer("axis", -1));
}

/// The `Like` operators take their shape and their default type from an operand.
template <bool normal>
Tensor random(const Call& c) {
  const Integers sizes = c.has(0) ? c[0].sizes().vec() : c.integers("shape");
  const at::ScalarType dtype = c.dtype("dtype", c.has(0) ? c[0].scalar_type() : at::kFloat);
  const double offset = c.real(normal ? "mean" : "low", 0);
  const double scale = normal ? c.real("scale", 1) : c.real("high", 1) - offset;
  const Tensor drawn = normal ? at::randn(sizes, dtype) : at::rand(sizes, dtype);
  return offset == 0 && scale == 1 ? drawn : drawn * scale + offset;
}

Tensor bernoulli(const Call& c) {
  return (at::rand(c[0].sizes(), at::kFloat) < c[0]).to(c.dtype("dtype", c[0].scalar_type()));
}

}  // namespace

Handlers creation_handlers() {
  return {
      {"Bernoulli", bernoulli},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"OneHot", one_hot},
      {"RandomNormal", random<true>},
      {"RandomNormalLike", random<true>},
      {"RandomUniform", random<false>},
      {"RandomUniformLike", random<false>},
      {"Range", range},
      {"Shape", shape},
      {"Size", [](const Call& c) { return at::full({}, c[0].numel(), at::kLong); }},
  };
}

}  // namespace baton::onnx_frontend
