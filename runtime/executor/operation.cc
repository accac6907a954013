#include "runtime/executor/operation.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/executor/exchanges.h"
#include "runtime/kernels/random.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

template <class Item>
int index_named(const std::vector<Item>& items, const std::string& name, std::string_view what) {
  const auto found = std::ranges::find(items, name, &Item::name);
  if (found == items.end()) throw std::runtime_error(fmt::format("the program has no {} `{}`", what, name));
  return static_cast<int>(found - items.begin());
}

at::Tensor rows_of(const at::Tensor& whole, const RowAxis& axis, RowRange rows) {
  if (axis.outer == 1) return whole.narrow(axis.axis, rows.first * axis.inner, rows.count * axis.inner);
  return whole.unflatten(axis.axis, {axis.outer, -1})
      .narrow(axis.axis + 1, rows.first * axis.inner, rows.count * axis.inner)
      .flatten(axis.axis, axis.axis + 1);
}

Distribution distribution_named(const std::string& name) {
  if (name == "uniform") return Distribution::uniform;
  if (name == "normal") return Distribution::normal;
  if (name == "bernoulli") return Distribution::bernoulli;
  if (name == "dropout") return Distribution::dropout;
  throw std::runtime_error(fmt::format("there is no distribution `{}`", name));
}

Operation random_operation(const Instruction& instruction, const TensorType& type, const Context& context) {
  Draws fixed{.distribution = distribution_named(instruction.name),
              .operation = instruction.arguments.at(0).integer.fixed};
  const bool is_mask =
      fixed.distribution == Distribution::dropout || fixed.distribution == Distribution::bernoulli;
  if (is_mask) {
    const Argument& probability = instruction.arguments.at(1);
    fixed.probability = probability.kind == Argument::Kind::real
                            ? probability.real
                            : static_cast<double>(probability.integer.fixed);
  }
  const bool has_rows = std::ranges::any_of(type.shape, [](Size size) { return size.per_row != 0; });
  const auto options = at::TensorOptions(context.device).dtype(to_torch(type.dtype));
  return [=, &context, axis = instruction.rows, result = instruction.results.at(0)](Frame& frame) {
    const std::vector<std::int64_t> sizes = type.sizes(frame.rows.count);
    // Stochastic depth divides its mask by the mean, so this turns that off too.
    if (is_mask && !context.step.training) {
      return frame.set(
          result,
          at::full(sizes, fixed.distribution == Distribution::dropout ? 1 : fixed.probability, options));
    }
    Draws draws = fixed;
    draws.seed = context.step.seed;
    draws.step = context.step.number;
    draws.inner = c10::multiply_integers(sizes);
    if (has_rows) {
      draws.first_row = frame.rows.first;
      draws.outer = c10::multiply_integers(sizes.begin(), sizes.begin() + axis.axis) * axis.outer;
      draws.rows = frame.rows.count;
      draws.inner = axis.inner * c10::multiply_integers(sizes.begin() + axis.axis + 1, sizes.end());
    }
    frame.set(result, draw(draws, options).view(sizes));
  };
}

Operation read_operation(int weight, int result, DType dtype, Context& context) {
  WeightStore& store = context.weights;
  const bool is_cast = dtype != context.program.weights[weight].computed_type();
  return [=, &store, narrow = to_torch(dtype)](Frame& frame) {
    if (store.mover != nullptr) store.mover->await(weight);
    if (!is_cast) return frame.set(result, store.values[weight]);
    at::Tensor& cast = store.casts[{weight, narrow}];
    if (!cast.defined()) cast = store.values[weight].to(narrow);
    frame.set(result, cast);
  };
}

at::Tensor total_of(const std::string& name, const at::Tensor& term, Context& context) {
  if (context.step.summing && context.step.peers.reports()) {
    at::Tensor& sum = context.terms[name];
    sum = sum.defined() ? sum.add_(term) : term.to(at::kDouble, false, true);
  }
  const auto total = context.step.totals.find(name);
  return total == context.step.totals.end() ? term : total->second;
}

}  // namespace

int Context::weight_named(const std::string& name) const {
  return index_named(program.weights, name, "weight");
}

void Context::report(const std::string& metric, const at::Tensor& part) {
  if (step.summing) return;
  at::Tensor& sum = metrics[metric];
  if (sum.defined()) {
    sum.add_(part.reshape({}));
  } else {
    sum = part.reshape({}).to(at::kDouble, false, true);
  }
}

Operation builtin_operation(const Instruction& instruction, const Function& function,
                            const std::set<int>& dying, Context& context) {
  const int operand = instruction.arguments.empty() ? -1 : instruction.arguments[0].value;
  const int result = instruction.results.empty() ? -1 : instruction.results[0];
  switch (instruction.opcode) {
    case Instruction::Opcode::input:
      return [=, &context,
              input = index_named(context.program.inputs, instruction.name, "input")](Frame& frame) {
        frame.set(result, context.step.inputs.at(input).narrow(0, frame.rows.first, frame.rows.count));
      };
    case Instruction::Opcode::read:
      if (result < 0) return [](Frame&) {};
      return read_operation(context.weight_named(instruction.name), result, function.values.at(result).dtype,
                            context);
    case Instruction::Opcode::rows_of:
      return [=, axis = instruction.rows](Frame& frame) {
        frame.set(result, rows_of(frame.values[operand], axis, frame.rows));
      };
    case Instruction::Opcode::random:
      if (result < 0) return [](Frame&) {};
      return random_operation(instruction, function.values.at(result), context);
    case Instruction::Opcode::accumulate:
      return [=, &context, weight = context.weight_named(instruction.name)](Frame& frame) {
        context.gradients.add(weight, frame.values[operand]);
      };
    case Instruction::Opcode::write:
      return [=, &context, weight = context.weight_named(instruction.name),
              later = instruction.writes_after_step()](Frame& frame) {
        if (!context.step.has_backward()) return;
        // A copy, since the operand may be an alias of a weight or of a message's buffer.
        at::Tensor& buffer = context.weights.values[weight];
        (later ? context.next_buffers[weight] : buffer) =
            buffer.new_empty(buffer.sizes()).copy_(frame.values[operand]);
      };
    case Instruction::Opcode::report:
      return [=, &context, name = instruction.name](Frame& frame) {
        if (context.step.peers.reports()) context.report(name, frame.values[operand]);
      };
    case Instruction::Opcode::predict:
      return [=, &context, name = instruction.name](Frame& frame) {
        if (context.step.training || context.step.summing || !context.step.peers.reports()) return;
        context.predictions.push_back({name, frame.rows, frame.values[operand]});
      };
    case Instruction::Opcode::total:
      return [=, &context, name = instruction.name](Frame& frame) {
        frame.set(result, total_of(name, frame.values[operand], context));
      };
    case Instruction::Opcode::collective:
      return collective_operation(instruction, dying.contains(operand), context);
    case Instruction::Opcode::own_indices:
      return own_indices_operation(instruction, context);
    case Instruction::Opcode::shard:
      return shard_operation(instruction, context);
    case Instruction::Opcode::call:
      break;
  }
  throw std::logic_error("not a built-in opcode");
}

}  // namespace baton
