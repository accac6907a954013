// ATen unrolls these layers, which gives another graph for each length.

#include <ATen/ATen.h>

#include "compiler/tracer/interception.h"
#include "compiler/tracer/recording.h"

namespace baton::tracing {
namespace {

using at::Tensor;
using Tensors = std::vector<Tensor>;

/// `weights` are the input's, the state's, and perhaps a bias for each. Gives the outputs and the last
/// states.
Tensors run_direction(const std::string& kind, const Tensor& input, std::span<const Tensor> weights,
                      const Tensors& states, bool backwards) {
  const bool has_biases = weights.size() > 2;
  const Tensor projected = at::linear(input, weights[0], has_biases ? weights[2] : Tensor());
  const auto like_inputs = [&](const Tensor& tensor) {
    return c10::IValue(tensor.to(projected.scalar_type()));
  };
  const Stack results =
      Call::of("baton::recurrence",
               {backwards ? projected.flip(0) : projected, like_inputs(weights[1]),
                has_biases ? like_inputs(weights[3]) : c10::IValue(), like_inputs(states[0]),
                states.size() > 1 ? like_inputs(states[1]) : c10::IValue(), kind})
          .run();
  const Tensor& outputs = results[0].toTensor();
  return {backwards ? outputs.flip(0) : outputs, outputs.select(0, -1), results[1].toTensor()};
}

std::optional<Stack> recurrent_layers(Call& call) {
  const Tensors weights = call["params"].toTensorVector();
  const Tensors states = call["hx"].isTensor() ? Tensors{call.tensor("hx")} : call["hx"].toTensorVector();
  const std::int64_t layers = call["num_layers"].toInt();
  const std::int64_t directions = call["bidirectional"].toBool() ? 2 : 1;
  const std::int64_t count = call["has_biases"].toBool() ? 4 : 2;
  const bool projects = std::ssize(weights) != layers * directions * count;
  if (!Recording::current().lengths_vary() || projects) return std::nullopt;
  const std::string kind(call.family().substr(call.family().find('_') + 1));
  const auto time_first = [&](const Tensor& x) {
    return call["batch_first"].toBool() ? x.transpose(0, 1) : x;
  };
  Tensor x = time_first(call.tensor("input"));
  std::vector<Tensors> last(states.size());
  for (std::int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = at::dropout(x, call["dropout"].toDouble(), call["train"].toBool());
    Tensors outputs;
    for (std::int64_t index = layer * directions; index < (layer + 1) * directions; ++index) {
      Tensors own;
      for (const Tensor& state : states) own.push_back(state.select(0, index));
      const Tensors results =
          run_direction(kind, x, std::span(weights).subspan(index * count, count), own, !outputs.empty());
      outputs.push_back(results[0]);
      for (std::size_t state = 0; state < states.size(); ++state) last[state].push_back(results[state + 1]);
    }
    x = directions == 1 ? outputs[0] : at::cat(outputs, 2);
  }
  Stack results = {time_first(x)};
  for (const Tensors& state : last) results.emplace_back(at::stack(state));
  return results;
}

}  // namespace

const Replacements& recurrent_replacements() {
  static const Replacements replacements = {{"gru.input", recurrent_layers},
                                            {"lstm.input", recurrent_layers},
                                            {"rnn_relu.input", recurrent_layers},
                                            {"rnn_tanh.input", recurrent_layers}};
  return replacements;
}

}  // namespace baton::tracing
