#include "tests/runtime/chain.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/program/sharding.h"

namespace baton {
namespace {

using enum Instruction::Opcode;

at::Tensor seeded(std::uint64_t seed, at::IntArrayRef shape) {
  return at::randn(shape, at::detail::createCPUGenerator(seed));
}

Argument value(int number) { return {.kind = Argument::Kind::value, .value = number}; }

/// Slot `layer` holds a layer's input, and slot `layers + 1 + layer` that input's gradient.
class StageWriter {
 public:
  StageWriter(const Chain& chain, int stage, Phase phase)
      : chain_(chain),
        first_(chain.layers * stage / static_cast<int>(chain.replicas.size())),
        end_(chain.layers * (stage + 1) / static_cast<int>(chain.replicas.size())),
        function_{.name = fmt::format("chunk{}.{}", stage, phase == Phase::forward ? "forward" : "backward"),
                  .chunk = stage,
                  .phase = phase} {}

  Function forward() {
    int x = first_ == 0 ? add(input, "x", {}, samples()) : argument(first_);
    if (first_ == 0) function_.results.push_back({x, 0});
    for (int layer = first_; layer < end_; ++layer) {
      const int transposed = add(call, "aten::t", {value(weight(layer))}, square());
      x = add(call, "aten::tanh", {value(add(call, "aten::mm", {value(x), value(transposed)}, samples()))},
              samples());
      function_.results.push_back({x, layer + 1});
    }
    if (end_ == chain_.layers) {
      const int squares = add(call, "aten::mul.Tensor", {value(x), value(x)}, samples());
      function_.instructions.push_back(
          {report, "loss", {value(add(call, "aten::sum", {value(squares), {}}, {}))}});
    }
    return function_;
  }

  Function backward() {
    int output = argument(end_);
    int gradient = end_ < chain_.layers
                       ? argument(chain_.layers + 1 + end_)
                       : add(call, "aten::mul.Scalar",
                             {value(output), {.kind = Argument::Kind::real, .real = 2}}, samples());
    if (chain_.scales_loss && end_ == chain_.layers) {
      const int scaled = add(call, "aten::mul.Tensor",
                             {value(gradient), value(add(read, std::string(kLossScale), {}, {}))}, samples());
      gradient = converted(converted(scaled, DType::f16), DType::f32);
    }
    for (int layer = end_ - 1; layer >= first_; --layer) {
      const int inner = add(call, "aten::tanh_backward", {value(gradient), value(output)}, samples());
      output = argument(layer);
      const int transposed =
          add(call, "aten::t", {value(inner)}, {.shape = {{.fixed = chain_.width}, {.per_sample = 1}}});
      const int part = add(call, "aten::mm", {value(transposed), value(output)}, square());
      function_.instructions.push_back(
          {.opcode = accumulate, .name = name_of(layer), .arguments = {value(part)}, .fused = true});
      if (layer > 0) gradient = add(call, "aten::mm", {value(inner), value(weight(layer))}, samples());
    }
    if (first_ > 0) function_.results.push_back({gradient, chain_.layers + 1 + first_});
    return function_;
  }

  int first() const { return first_; }
  int end() const { return end_; }
  TensorType samples() const { return {.shape = {{.per_sample = 1}, {.fixed = chain_.width}}}; }
  TensorType square() const { return TensorType::fixed(DType::f32, {chain_.width, chain_.width}); }

 private:
  std::string name_of(int layer) const { return fmt::format("w{}", chain_.weight_of(layer)); }
  int weight(int layer) { return add(read, name_of(layer), {}, square()); }

  int converted(int operand, DType dtype) {
    const Argument no{.kind = Argument::Kind::boolean};
    return add(call, "aten::_to_copy",
               {value(operand), {.kind = Argument::Kind::dtype, .dtype = dtype}, {}, {}, {}, no, {}},
               {dtype, samples().shape});
  }

  int argument(int slot) {
    function_.arguments.push_back({static_cast<int>(function_.values.size()), slot});
    function_.values.push_back(samples());
    return function_.arguments.back().value;
  }

  int add(Instruction::Opcode opcode, const std::string& name, const std::vector<Argument>& arguments,
          const TensorType& type) {
    const int result = static_cast<int>(function_.values.size());
    function_.values.push_back(type);
    function_.instructions.push_back({opcode, name, arguments, {result}});
    return result;
  }

  const Chain& chain_;
  int first_;
  int end_;
  Function function_;
};

void add_passes(const Chain& chain, int stage, RankProgram& rank) {
  using enum Action::Kind;
  const StageWriter bounds(chain, stage, Phase::forward);
  const int gradients = chain.layers + 1;
  for (const int backward : {0, 1}) {
    for (int part = rank.replica; part < chain.microbatches; part += chain.replicas[stage]) {
      const auto message = [&](Action::Kind kind, int other, int slot) {
        if (other < 0 || other == std::ssize(chain.replicas)) return;
        rank.actions.push_back({kind, slot, part,
                                std::reduce(chain.replicas.begin(), chain.replicas.begin() + other) +
                                    (part % chain.replicas[other])});
      };
      backward ? message(receive, stage + 1, gradients + bounds.end())
               : message(receive, stage - 1, bounds.first());
      rank.actions.push_back({Action::Kind::call, (2 * stage) + backward, part});
      backward ? message(send, stage - 1, gradients + bounds.first())
               : message(send, stage + 1, bounds.end());
    }
  }
}

void add_moves(const Program& program, Function& function) {
  std::vector<Instruction>& instructions = function.instructions;
  std::vector<UnitUse> uses;
  for (std::size_t position = 0; position < instructions.size(); ++position) {
    const auto weight = std::ranges::find(program.weights, instructions[position].name, &Weight::name);
    if (weight != program.weights.end() && weight->placement.unit)
      uses.push_back({position, *weight->placement.unit, instructions[position].opcode == accumulate});
  }
  for (int added = 0; const auto& [position, name, unit] : plan_moves(uses, program.shard)) {
    instructions.insert(instructions.begin() + static_cast<int>(position) + added++,
                        {shard, name, {{.kind = Argument::Kind::integer, .integer = {.fixed = unit}}}});
  }
}

}  // namespace

Program Chain::program() const {
  const StageWriter types(*this, 0, Phase::forward);
  Program program{.batch_size = batch_size,
                  .microbatches = microbatches,
                  .shard = shard,
                  .inputs = {{"x", types.samples()}}};
  for (int weight = 0; weight < weights(); ++weight)
    program.weights.push_back({.name = fmt::format("w{}", weight), .type = types.square()});
  if (tied) program.weights[0].aliases = {"head"};
  if (scales_loss) program.weights.push_back({.name = std::string(kLossScale), .role = WeightRole::constant});
  program.slots.assign(2 * (layers + 1), {types.samples()});

  std::vector<std::set<int>> holders(weights());
  std::vector<std::set<int>> stages(program.weights.size());
  for (int stage = 0; stage < std::ssize(replicas); ++stage) {
    program.functions.push_back(StageWriter(*this, stage, Phase::forward).forward());
    StageWriter backward(*this, stage, Phase::backward);
    program.functions.push_back(backward.backward());
    for (int layer = backward.first(); layer < backward.end(); ++layer)
      stages[weight_of(layer)].insert(stage);
    for (int replica = 0; replica < replicas[stage]; ++replica) {
      for (int layer = backward.first(); layer < backward.end(); ++layer)
        holders[weight_of(layer)].insert(static_cast<int>(program.ranks.size()));
      add_passes(*this, stage, program.ranks.emplace_back(stage, replica));
    }
  }
  for (int weight = 0; weight < weights(); ++weight) {
    const Action sum{.kind = Action::Kind::all_reduce,
                     .weights = {weight},
                     .ranks = {holders[weight].begin(), holders[weight].end()}};
    for (const int rank : sum.ranks) program.ranks[rank].actions.push_back(sum);
  }
  for (RankProgram& rank : program.ranks) rank.actions.push_back({.kind = Action::Kind::update});
  program.shard = effective_sharding(shard, replicas);
  assign_units(program.weights, stages, program.shard);
  for (Function& function : program.functions) add_moves(program, function);
  return program;
}

at::Tensor Chain::initial(int weight) const {
  if (weight == weights()) return at::ones({});
  return seeded(weight, {width, width}) / std::sqrt(width);
}

at::Tensor Chain::batch(std::int64_t step, std::int64_t samples) const {
  return seeded(1000 + step, {samples, width});
}

std::pair<double, std::vector<at::Tensor>> Chain::loss_and_gradients(const std::vector<at::Tensor>& weights,
                                                                     const at::Tensor& input) const {
  std::vector<at::Tensor> leaves;
  leaves.reserve(weights.size());
  for (const at::Tensor& weight : weights) leaves.push_back(weight.clone().requires_grad_());
  at::Tensor x = input;
  for (int layer = 0; layer < layers; ++layer) x = x.mm(leaves[weight_of(layer)].t()).tanh();
  const at::Tensor loss = x.square().sum();
  loss.backward();
  for (at::Tensor& leaf : leaves) leaf = at::Tensor(leaf.grad());
  return {loss.item<double>(), leaves};
}

}  // namespace baton
