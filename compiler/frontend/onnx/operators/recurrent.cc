// Recurrent layers. Those that ATen lacks are unrolled over time.

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

/// One direction of a layer.
struct Direction {
  const Call& call;
  std::int64_t index;
  /// The names of this direction's activation functions.
  Texts activations;
  Tensor recurrence;
  /// What the recurrence adds. Undefined unless the cell must keep it apart from the input's bias.
  Tensor recurrence_bias;

  Tensor activate(std::size_t which, Tensor x) const {
    if (call.has_attribute("clip")) x = x.clamp(-call.real("clip", 0), call.real("clip", 0));
    const std::string& name = activations.at(which);
    if (name == "Sigmoid") return x.sigmoid();
    if (name == "Tanh") return x.tanh();
    if (name == "Relu") return x.relu();
    TORCH_CHECK(name == "Softsign" || name == "Softplus", call.op, " cannot use the activation ", name);
    return name == "Softplus" ? at::softplus(x) : x / (x.abs() + 1);
  }
};

/// Takes the projected input of one time step and the states, the hidden one first, and gives the next
/// states.
using Cell = Tensors (*)(const Direction&, const Tensor&, const Tensors&);

Tensors simple_cell(const Direction& d, const Tensor& input, const Tensors& states) {
  return {d.activate(0, input + at::linear(states[0], d.recurrence))};
}

Tensors gru_cell(const Direction& d, const Tensor& input, const Tensors& states) {
  const Tensor& hidden = states[0];
  const std::int64_t size = hidden.size(1);
  const bool reset_last = d.call.flag("linear_before_reset");
  const Tensors given = input.chunk(3, 1);
  const Tensor weights = reset_last ? d.recurrence : d.recurrence.slice(0, 0, 2 * size);
  const Tensors recurred = at::linear(hidden, weights, d.recurrence_bias).split(size, 1);
  const Tensor update = d.activate(0, given.at(0) + recurred.at(0));
  const Tensor reset = d.activate(0, given.at(1) + recurred.at(1));
  const Tensor remembered =
      reset_last ? reset * recurred.at(2) : at::linear(reset * hidden, d.recurrence.slice(0, 2 * size));
  const Tensor candidate = d.activate(1, given.at(2) + remembered);
  return {candidate + update * (hidden - candidate)};
}

/// The gates come in the order input, output, forget, cell.
Tensors lstm_cell(const Direction& d, const Tensor& input, const Tensors& states) {
  const Tensors gates = (input + at::linear(states[0], d.recurrence)).chunk(4, 1);
  const auto gate = [&](std::size_t which, const Tensor& cell) {
    if (!d.call.has(7)) return d.activate(0, gates.at(which));
    return d.activate(0, gates.at(which) + d.call[7].select(0, d.index).chunk(3).at(which) * cell);
  };
  const Tensor admit = gate(0, states[1]);
  const Tensor keep = d.call.flag("input_forget") ? 1 - admit : gate(2, states[1]);
  const Tensor cell = keep * states[1] + admit * d.activate(1, gates.at(3));
  return {gate(1, cell) * d.activate(2, cell), cell};
}

/// Returns the hidden state at all times, then the last states. Samples keep their states past their own
/// length.
Tensors unroll(const Direction& d, Cell cell, const Tensor& inputs, Tensors states, bool backwards) {
  const Tensors steps = inputs.unbind(0);
  Tensors outputs(steps.size());
  for (std::int64_t count = 0; count < std::ssize(steps); ++count) {
    const std::int64_t time = backwards ? std::ssize(steps) - 1 - count : count;
    Tensors next = cell(d, steps[time], states);
    outputs[time] = next[0];
    if (d.call.has(4)) {
      const Tensor running = (d.call[4] > time).unsqueeze(1);
      outputs[time] = at::where(running, next[0], 0);
      for (std::size_t i = 0; i < next.size(); ++i) next[i] = at::where(running, next[i], states[i]);
    }
    states = std::move(next);
  }
  states.insert(states.begin(), at::stack(outputs));
  return states;
}

/// Whether ATen has the same layer.
bool is_usual(const Direction& d, const Texts& default_activations) {
  const Call& c = d.call;
  return d.activations == default_activations && !c.has(4) && !c.has(7) && !c.has_attribute("clip") &&
         !c.flag("input_forget") && (c.op != "GRU" || c.flag("linear_before_reset"));
}

/// As `unroll`, from the input before its projection.
Tensors run_usual(const Direction& d, const Tensor& x, const Tensors& states, bool backwards) {
  const Call& c = d.call;
  const std::vector<int> order =
      c.op == "LSTM" ? std::vector{0, 2, 3, 1} : (c.op == "GRU" ? std::vector{1, 0, 2} : std::vector{0});
  Tensors weights = {c[1].select(0, d.index), d.recurrence};
  if (c.has(3)) std::ranges::copy(c[3].select(0, d.index).chunk(2), std::back_inserter(weights));
  for (Tensor& weight : weights) {
    const Tensors gates = weight.chunk(std::ssize(order));
    Tensors ordered;
    for (const int gate : order) ordered.push_back(gates.at(gate));
    weight = at::cat(ordered);
  }
  const auto in_order = [&](const Tensor& steps) { return backwards ? steps.flip(0) : steps; };
  const Tensor hidden = states[0].unsqueeze(0);
  if (c.op == "LSTM") {
    const auto [all, last, cell] =
        at::lstm(in_order(x), {hidden, states[1].unsqueeze(0)}, weights, c.has(3), 1, 0, false, false, false);
    return {in_order(all), last.squeeze(0), cell.squeeze(0)};
  }
  const auto [all, last] =
      c.op == "GRU" ? at::gru(in_order(x), hidden, weights, c.has(3), 1, 0, false, false, false)
                    : at::rnn_tanh(in_order(x), hidden, weights, c.has(3), 1, 0, false, false, false);
  return {in_order(all), last.squeeze(0)};
}

Values run_layer(const Call& c, Cell cell, std::size_t state_count, const Texts& default_activations) {
  const bool batch_first = c.flag("layout");
  const auto time_first = [&](const Tensor& x) { return batch_first ? x.transpose(0, 1) : x; };
  const Tensor x = time_first(c[0]);
  const std::string order = c.text("direction", "forward");
  const auto activations = c.attribute<Texts>("activations", Texts());

  std::vector<Tensors> results(1 + state_count);
  for (std::int64_t index = 0; index < (order == "bidirectional" ? 2 : 1); ++index) {
    Direction d{
        .call = c, .index = index, .activations = default_activations, .recurrence = c[2].select(0, index)};
    for (std::size_t i = 0; i < d.activations.size() && !activations.empty(); ++i) {
      d.activations[i] = activations.at((index * d.activations.size()) + i);
    }
    Tensor bias;
    if (c.has(3)) {
      const Tensors halves = c[3].select(0, index).chunk(2);
      if (c.flag("linear_before_reset")) d.recurrence_bias = halves.at(1);
      bias = d.recurrence_bias.defined() ? halves[0] : halves[0] + halves.at(1);
    }
    Tensors states;
    for (std::size_t i = 5; i < 5 + state_count; ++i) {
      states.push_back(c.has(i) ? time_first(c[i]).select(0, index)
                                : at::zeros({x.size(1), d.recurrence.size(1)}, x.scalar_type()));
    }
    const bool backwards = order == "reverse" || index == 1;
    const Tensors ends = is_usual(d, default_activations)
                             ? run_usual(d, x, states, backwards)
                             : unroll(d, cell, at::linear(x, c[1].select(0, index), bias), states, backwards);
    for (std::size_t i = 0; i < ends.size(); ++i) results[i].push_back(ends[i]);
  }

  const Tensor all_times = at::stack(results[0], 1);
  Values values = {batch_first ? all_times.permute({2, 0, 1, 3}) : all_times};
  for (std::size_t i = 1; i < results.size(); ++i) values.emplace_back(time_first(at::stack(results[i])));
  return values;
}

}  // namespace

Handlers recurrent_handlers() {
  return {
      {"GRU", [](const Call& c) { return run_layer(c, gru_cell, 1, {"Sigmoid", "Tanh"}); }},
      {"LSTM", [](const Call& c) { return run_layer(c, lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"}); }},
      {"RNN", [](const Call& c) { return run_layer(c, simple_cell, 1, {"Tanh"}); }},
  };
}

}  // namespace baton::onnx_frontend
