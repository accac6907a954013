#include "runtime/engine/executor/operation.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/engine/executor/exchanges.h"
#include "runtime/engine/executor/gpu_calls.h"
#include "runtime/engine/executor/random_numbers.h"
#include "runtime/engine/executor/sequence_parts.h"
#include "runtime/engine/kernels/quantized.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

template <class Item>
int index_named(const std::vector<Item>& items, const std::string& name, std::string_view what) {
  const auto found = std::ranges::find(items, name, &Item::name);
  if (found == items.end()) throw std::runtime_error(fmt::format("the program has no {} `{}`", what, name));
  return static_cast<int>(found - items.begin());
}

at::Tensor samples_of(const at::Tensor& whole, const SampleAxis& axis, const Microbatch& samples) {
  const at::Tensor apart =
      whole.unflatten(axis.axis, {axis.outer.at(samples.extent()), -1, axis.inner.at(samples.extent())});
  return samples.of(apart, axis.axis + 1).flatten(axis.axis, axis.axis + 2);
}

Operation read_operation(int weight, int result, DType dtype, Context& context) {
  WeightStore& store = context.weights;
  const Weight& declared = context.program.weights[weight];
  const bool is_cast = dtype != declared.kept_type().dtype;
  return
      [=, &store, &context, &quantization = declared.quantization, narrow = to_torch(dtype)](Frame& frame) {
        if (store.mover != nullptr) store.mover->await(weight);
        if (!is_cast) return frame.set(result, store.values[weight]);
        if (quantization)
          return frame.set(
              result, dequantize(store.values[weight], quantization, narrow, generated_decoding(context)));
        at::Tensor& cast = store.casts[{weight, narrow}];
        if (!cast.defined()) cast = store.values[weight].to(narrow);
        frame.set(result, cast);
      };
}

bool reports(const Frame& frame, const Context& context) {
  return context.step.peers.reports() && frame.samples->reports();
}

void add_term(at::Tensor& sum, const at::Tensor& term) {
  sum = sum.defined() ? sum.add_(term)
                      : term.to(c10::promoteTypes(term.scalar_type(), at::kDouble), false, true,
                                at::MemoryFormat::Contiguous);
}

void add_samples(at::Tensor& whole, const at::Tensor& own, const SampleAxis& axis, const Microbatch& samples,
                 std::int64_t batch_size) {
  const std::int64_t outer = axis.outer.at(samples.extent());
  const std::int64_t inner = axis.inner.at(samples.extent());
  if (!whole.defined()) {
    std::vector<std::int64_t> sizes = own.sizes().vec();
    sizes.at(axis.axis) = outer * batch_size * inner;
    whole = own.new_zeros(sizes);
  }
  const at::Tensor to = whole.unflatten(axis.axis, {outer, batch_size, inner});
  const at::Tensor from = own.unflatten(axis.axis, {outer, samples.count, inner});
  samples.numbers.defined() ? to.index_copy_(axis.axis + 1, samples.numbers_on_device, from)
                            : to.narrow(axis.axis + 1, samples.first, samples.count).copy_(from);
}

Operation gather_operation(const Instruction& gather, Context& context) {
  return [&gather, &context](Frame& frame) {
    if (!reports(frame, context)) return;
    const at::Tensor& own = frame.values[gather.arguments[0].value];
    at::Tensor& whole = context.terms[gather.name];
    gather.arguments.size() > 1
        ? add_term(whole, own)
        : add_samples(whole, own, gather.samples, *frame.samples, context.step.samples);
  };
}

at::Tensor total_of(const std::string& name, const at::Tensor& term, bool counts, Context& context) {
  if (context.step.is_first_pass && counts) add_term(context.terms[name], term);
  const auto total = context.step.totals.find(name);
  return total == context.step.totals.end() ? term : total->second;
}

}  // namespace

int Context::weight_named(const std::string& name) const {
  return index_named(program.weights, name, "weight");
}

void Context::report(const std::string& metric, const at::Tensor& part) {
  if (step.is_first_pass || is_muted) return;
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
      return [=, &context, input = index_named(context.program.inputs, instruction.name, "input")](
                 Frame& frame) { frame.set(result, frame.samples->of(context.step.inputs.at(input))); };
    case Instruction::Opcode::read:
      if (result < 0) return [](Frame&) {};
      return read_operation(context.weight_named(instruction.name), result, function.values.at(result).dtype,
                            context);
    case Instruction::Opcode::samples_of:
      return [=, axis = instruction.samples](Frame& frame) {
        frame.set(result, samples_of(frame.values[operand], axis, *frame.samples));
      };
    case Instruction::Opcode::random:
      if (result < 0) return [](Frame&) {};
      return random_operation(instruction, function.values.at(result), context);
    case Instruction::Opcode::accumulate:
      return [=, &context, weight = context.weight_named(instruction.name)](Frame& frame) {
        context.gradients.add(weight, frame.values[operand].reshape_as(context.gradients.sum_of(weight)));
      };
    case Instruction::Opcode::write:
      return [=, &context, weight = context.weight_named(instruction.name),
              later = instruction.writes_after_step()](Frame& frame) {
        if (!context.step.has_backward() || !frame.samples->is_last_chunk) return;
        // A copy, since the operand may be an alias of a weight or of a message's buffer.
        at::Tensor& buffer = context.weights.values[weight];
        (later ? context.next_buffers[weight] : buffer) =
            buffer.new_empty(buffer.sizes()).copy_(frame.values[operand]);
      };
    case Instruction::Opcode::report:
      return [=, &context, name = instruction.name](Frame& frame) {
        if (reports(frame, context)) context.report(name, frame.values[operand]);
      };
    case Instruction::Opcode::predict:
      return [=, &context, name = instruction.name](Frame& frame) {
        if (!context.step.predicting || context.step.is_first_pass || !reports(frame, context)) return;
        context.predictions.push_back({name, frame.samples->sample_numbers(), frame.values[operand]});
      };
    case Instruction::Opcode::total:
      return [=, &context, name = instruction.name](Frame& frame) {
        frame.set(result, total_of(name, frame.values[operand], reports(frame, context), context));
      };
    case Instruction::Opcode::collective:
      if (instruction.over == MeshAxis::context) return context_operation(instruction, function, context);
      return collective_operation(instruction, dying.contains(operand), context);
    case Instruction::Opcode::own_indices:
      return own_indices_operation(instruction, context);
    case Instruction::Opcode::shard:
      return shard_operation(instruction, context);
    case Instruction::Opcode::places:
      return [=, variable = instruction.arguments[0].integer.fixed,
              of_copies = instruction.arguments.size() > 1](Frame& frame) {
        frame.set(result, (of_copies ? frame.samples->first_copies : frame.samples->places).at(variable));
      };
    case Instruction::Opcode::gather:
      return gather_operation(instruction, context);
    case Instruction::Opcode::gathered:
      return [=, &context, name = instruction.name](Frame& frame) {
        frame.set(result, std::move(context.gathered.at(name)));
      };
    case Instruction::Opcode::loop:
    case Instruction::Opcode::live:
    case Instruction::Opcode::call:
      break;
  }
  throw std::logic_error("not a built-in opcode");
}

}  // namespace baton
