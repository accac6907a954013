// `baton::recurrence` is one direction of a recurrent layer, with its gates in PyTorch's order. It takes the
// projected inputs [L, n, gates * H], and gives the hidden state at all times and the last cell state. The
// kind is `lstm`, `gru`, `tanh` or `relu`.

#include <ATen/ATen.h>
#include <torch/library.h>

#include "runtime/engine/kernels/by_autograd.h"

namespace baton {
namespace {

using at::Tensor;
using Optional = std::optional<Tensor>;
using Pair = std::tuple<Tensor, Tensor>;

Pair advance(std::string_view kind, const Tensor& given, const Tensor& recurred, const Tensor& hidden,
             const Tensor& cell) {
  if (kind == "lstm") {
    const std::vector<Tensor> gates = (given + recurred).chunk(4, 1);
    const Tensor next = (gates[1].sigmoid() * cell) + (gates[0].sigmoid() * gates[2].tanh());
    return {gates[3].sigmoid() * next.tanh(), next};
  }
  if (kind != "gru") return {kind == "relu" ? (given + recurred).relu() : (given + recurred).tanh(), cell};
  const std::vector<Tensor> fresh = given.chunk(3, 1);
  const std::vector<Tensor> old = recurred.chunk(3, 1);
  const Tensor candidate = (fresh[2] + ((fresh[0] + old[0]).sigmoid() * old[2])).tanh();
  return {candidate + ((fresh[1] + old[1]).sigmoid() * (hidden - candidate)), cell};
}

Pair recurrence(const Tensor& inputs, const Tensor& weight, const Optional& bias, const Tensor& hidden,
                const Optional& cell, std::string_view kind) {
  Tensor state = hidden;
  Tensor memory = cell && cell->defined() ? *cell : at::zeros_like(hidden);
  std::vector<Tensor> outputs;
  for (const Tensor& given : inputs.unbind(0)) {
    std::tie(state, memory) = advance(kind, given, at::linear(state, weight, bias), state, memory);
    outputs.push_back(state);
  }
  return {at::stack(outputs), memory};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> recurrence_backward(
    const Optional& grad, const Optional& grad_cell, const Tensor& inputs, const Tensor& weight,
    const Optional& bias, const Tensor& hidden, const Optional& cell, std::string_view kind) {
  const auto forward = [&](const std::vector<Tensor>& x) {
    const auto [outputs, memory] = recurrence(x[0], x[1], x[2], x[3], x[4], kind);
    return std::vector{outputs, memory};
  };
  const std::vector<Tensor> found = gradients_by_autograd(
      forward, {inputs, weight, bias.value_or(Tensor()), hidden, cell.value_or(Tensor())},
      {grad.value_or(Tensor()), grad_cell.value_or(Tensor())});
  return {found[0], found[1], found[2], found[3], found[4]};
}

Pair meta_recurrence(const Tensor& inputs, const Tensor& /*weight*/, const Optional& /*bias*/,
                     const Tensor& hidden, const Optional& /*cell*/, std::string_view /*kind*/) {
  return {at::empty({inputs.size(0), hidden.size(0), hidden.size(1)}, inputs.options()),
          at::empty(hidden.sizes(), inputs.options())};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(baton, library) {
  library.def(
      "recurrence(Tensor inputs, Tensor weight, Tensor? bias, Tensor hidden, Tensor? cell, str kind) -> "
      "(Tensor, Tensor)");
  library.def(
      "recurrence_backward(Tensor? grad, Tensor? grad_cell, Tensor inputs, Tensor weight, Tensor? bias, "
      "Tensor hidden, "
      "Tensor? cell, str kind) -> (Tensor, Tensor, Tensor, Tensor, Tensor)");
}

TORCH_LIBRARY_IMPL(baton, CompositeExplicitAutograd, library) {
  library.impl("recurrence", recurrence);
  library.impl("recurrence_backward", recurrence_backward);
}

TORCH_LIBRARY_IMPL(baton, Meta, library) { library.impl("recurrence", meta_recurrence); }

}  // namespace baton
