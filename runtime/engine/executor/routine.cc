#include "runtime/engine/executor/routine.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <stdexcept>

#include "runtime/base/error/user_error.h"
#include "runtime/engine/executor/argument_stack.h"
#include "runtime/engine/executor/arguments.h"
#include "runtime/engine/executor/cpu_kernels.h"
#include "runtime/engine/executor/dispatch.h"
#include "runtime/engine/executor/evaluation.h"
#include "runtime/engine/executor/gpu_calls.h"
#include "runtime/engine/executor/loop.h"
#include "runtime/engine/executor/predicting.h"
#include "runtime/engine/executor/routing.h"
#include "runtime/engine/transport/transport.h"

namespace baton {
namespace {

std::string label_of(const Instruction& instruction) {
  switch (instruction.opcode) {
    case Instruction::Opcode::call:
    case Instruction::Opcode::collective:
    case Instruction::Opcode::shard:
      return instruction.name;
    case Instruction::Opcode::input:
      return "input";
    case Instruction::Opcode::read:
      return "read";
    case Instruction::Opcode::samples_of:
      return "samples_of";
    case Instruction::Opcode::random:
      return "random";
    case Instruction::Opcode::accumulate:
      return "accumulate";
    case Instruction::Opcode::write:
      return "write";
    case Instruction::Opcode::report:
      return "report";
    case Instruction::Opcode::predict:
      return "predict";
    case Instruction::Opcode::total:
      return "total";
    case Instruction::Opcode::own_indices:
      return "own_indices";
    case Instruction::Opcode::live:
      return "live";
    case Instruction::Opcode::places:
      return "places";
    case Instruction::Opcode::gather:
      return "gather";
    case Instruction::Opcode::gathered:
      return "gathered";
    case Instruction::Opcode::loop:
      return "loop";
  }
  return "instruction";
}

std::string operands_in_words(const Instruction& instruction, const Function& function) {
  std::string text;
  for (const int value : values_in(instruction.arguments)) text += " " + to_string(function.values.at(value));
  return text;
}

std::runtime_error failure(const Instruction& instruction, const std::exception& cause) {
  const std::string place = instruction.place.empty() ? "" : " in " + instruction.place;
  return std::runtime_error(fmt::format("{}{} failed: {}", label_of(instruction), place, message_of(cause)));
}

void store_results(torch::jit::Stack& stack, const std::vector<int>& results, Frame& frame) {
  std::size_t next = 0;
  const auto store = [&](at::Tensor tensor) {
    if (next < results.size()) frame.set(results[next], std::move(tensor));
    ++next;
  };
  for (c10::IValue& result : stack) {
    if (result.isTensorList()) {
      for (at::Tensor& item : result.toTensorVector()) store(std::move(item));
    } else {
      store(result.isTensor() ? std::move(result).toTensor() : at::Tensor());
    }
  }
  stack.clear();
}

Operation call_operation(const Instruction& instruction, const Function& function, const std::set<int>& dying,
                         const Accumulations::Kernel& accumulating, Context& context) {
  if (is_routing(instruction.name)) return routing_operation(instruction, function, context);
  const DispatchedOperator dispatched(instruction.name);
  ArgumentStack arguments(instruction.arguments, dispatched.schema(), dying, context.device);
  const CpuKernel fast = cpu_kernel_for(instruction.name, context.optimizations);
  const GpuCall on_gpu =
      context.program.is_for_gpu() ? gpu_call_for(instruction, function, context) : nullptr;
  const EvaluationHook evaluating = evaluation_hook(instruction, context);
  return [=, &instruction, &context, stack = torch::jit::Stack()](Frame& frame) mutable {
    arguments.fill(stack, frame);
    if (accumulating) {
      accumulating(stack);
    } else if (context.step.training || !evaluating || !evaluating(stack)) {
      const bool is_done = on_gpu ? on_gpu(stack, *frame.samples) : fast != nullptr && fast(stack, context);
      if (!is_done) dispatched.call(stack);
    }
    store_results(stack, instruction.results, frame);
  };
}

}  // namespace

Routine::Routine(const Function& function, Context& context, Profile& profile)
    : function_(function), context_(context) {
  std::set<int> live;
  for (const Binding& result : function.results) live.insert(result.value);
  const std::vector<bool> predicts = only_predicting(function);
  Accumulations accumulations(function, context);
  const std::vector<Idle> duties = idle_duties(function, context.program);
  // A loop's body is none of the program's functions.
  const std::vector<Function>& all = context.program.functions;
  const auto number =
      std::ranges::find(all, &function, [](const Function& each) { return &each; }) - all.begin();
  const auto is_in = [&](const ForwardPass& pass, std::size_t index) {
    return number == std::ssize(all) || pass.instructions[number][index];
  };
  const std::vector<bool> looped = in_loops(function);
  for (std::size_t index = function.instructions.size(); index-- > 0;) {
    if (accumulations.absorbed.contains(index) || looped[index]) continue;
    const Instruction& instruction = function.instructions[index];
    const std::string label =
        label_of(instruction) + (accumulations.kernels.contains(index) ? " into a gradient" : "");
    std::set<int> dying;
    for (const Instruction& each : with_body(function, index)) {
      for (const int value : each.results) {
        if (value >= 0 && !live.contains(value)) dying.insert(value);
      }
      for (const int value : values_in(each.arguments)) {
        if (!live.contains(value)) dying.insert(value);
      }
    }
    live.insert(dying.begin(), dying.end());
    try {
      items_.push_back({.instruction = &instruction,
                        .operation = operation_for(index, dying, accumulations, profile),
                        .dying = {dying.begin(), dying.end()},
                        .timing = instruction.opcode == Instruction::Opcode::loop
                                      ? nullptr
                                      : profile.entry(label, operands_in_words(instruction, function)),
                        .predicts = predicts[index],
                        .in_first_pass = is_in(context.first_pass, index),
                        .in_second_pass = is_in(context.second_pass, index),
                        .idle = duties[index]});
    } catch (const std::exception& error) {
      throw failure(instruction, error);
    }
  }
  std::ranges::reverse(items_);
  for (const Binding& argument : function.arguments) {
    if (!live.contains(argument.value)) unused_arguments_.push_back(argument.value);
  }
  frame_.values.resize(function.values.size());
  find_last_accumulations();
  find_arrivals();
  if (context.optimizations.on(Optimization::codegen) &&
      (context.kernels.usable() || context.gpu_kernels.usable()))
    attach_fusions(profile);
}

Operation Routine::operation_for(std::size_t index, const std::set<int>& dying, Accumulations& accumulations,
                                 Profile& profile) {
  const Instruction& instruction = function_.instructions[index];
  if (instruction.opcode == Instruction::Opcode::call)
    return call_operation(instruction, function_, dying, accumulations.kernels[index], context_);
  if (instruction.opcode != Instruction::Opcode::loop)
    return builtin_operation(instruction, function_, dying, context_);
  const auto loop = std::make_shared<const Loop>(function_, index, dying);
  return [loop, body = std::make_shared<Routine>(loop->body(), context_, profile)](Frame& frame) {
    loop->run(frame, [&](const Microbatch& tile, std::vector<at::Tensor> arguments) {
      return body->call(tile, std::move(arguments), /*is_idle=*/false);
    });
  };
}

void Routine::find_last_accumulations() {
  std::map<std::string_view, int> open = indices_by_name(context_.program.weights);
  for (const Instruction& instruction : std::views::reverse(function_.instructions)) {
    if (instruction.opcode != Instruction::Opcode::accumulate) continue;
    if (const auto weight = open.extract(instruction.name))
      last_accumulations_.emplace_back(&instruction, weight.mapped());
  }
  std::ranges::reverse(last_accumulations_);
}

void Routine::find_arrivals() {
  std::set<int> on_their_way;
  for (Item& item : items_) {
    const Instruction& instruction = *item.instruction;
    item.awaits = instruction.opcode == Instruction::Opcode::loop ||
                  std::ranges::any_of(values_in(instruction.arguments),
                                      [&](int value) { return on_their_way.contains(value); });
    if (instruction.opcode == Instruction::Opcode::collective) on_their_way.insert(instruction.results.at(0));
  }
}

void Routine::await_arrivals() {
  for (const Receipt receipt : std::exchange(frame_.arrivals, {}))
    context_.step.peers.transport->wait(receipt);
}

void Routine::attach_fusions(Profile& profile) {
  auto first = items_.begin();
  const std::vector<bool> looped = in_loops(function_);
  for (const Fusion& fusion : function_.fusions) {
    if (looped[fusion.first]) continue;
    first = std::ranges::find(first, items_.end(), &function_.instructions[fusion.first], &Item::instruction);
    if (items_.end() - first < fusion.count)
      throw std::runtime_error(function_.name + " has a fusion of other instructions");
    if (std::ranges::any_of(std::span(first, fusion.count), &Item::predicts)) continue;
    first->fusion = &fusion;
    first->awaits = std::ranges::any_of(std::span(first, fusion.count), &Item::awaits);
    if (context_.program.is_for_gpu())
      first->gpu_fusion = std::make_unique<GpuFusion>(function_, fusion, context_);
    for (const Item& member : std::span(first, fusion.count))
      first->dying_in_fusion.insert(member.dying.begin(), member.dying.end());
    first->fusion_timing =
        profile.entry(fmt::format("{} fused, from {}", fusion.count, first->instruction->name),
                      " " + to_string(function_.values[fusion.domain]));
  }
}

bool Routine::run_fusion(const Item& first) {
  if (!context_.step.use_generated_kernels ||
      !std::ranges::all_of(std::span(&first, first.fusion->count),
                           [&](const Item& member) { return is_in_pass(member); }))
    return false;
  const Profile::Timer timer(first.fusion_timing);
  const bool has_run = first.gpu_fusion
                           ? first.gpu_fusion->run(frame_)
                           : context_.kernels.run(function_, *first.fusion, frame_.samples->extent(),
                                                  first.dying_in_fusion, frame_.values);
  if (!has_run) return false;
  for (const int value : first.dying_in_fusion) frame_.values[value].reset();
  return true;
}

bool Routine::is_in_pass(const Item& item) const {
  return context_.step.is_first_pass ? item.in_first_pass
                                     : !context_.step.has_gathered || item.in_second_pass;
}

bool Routine::runs(const Item& item, bool is_idle) const {
  if ((item.predicts && !context_.step.predicting) || !is_in_pass(item)) return false;
  if (!is_idle || item.idle == Idle::joins) return true;
  return item.idle == Idle::hosts &&
         std::ranges::all_of(values_in(item.instruction->arguments),
                             [&](int value) { return frame_.values[value].defined(); });
}

std::vector<at::Tensor> Routine::call(const Microbatch& samples, std::vector<at::Tensor> arguments,
                                      bool is_idle, const std::function<void(int)>& accumulated) {
  if (arguments.size() != function_.arguments.size()) {
    throw std::logic_error(fmt::format("{} takes {} arguments, not {}", function_.name,
                                       function_.arguments.size(), arguments.size()));
  }
  frame_.samples = &samples;
  for (std::size_t i = 0; i < arguments.size(); ++i)
    frame_.set(function_.arguments[i].value, std::move(arguments[i]));
  for (const int value : unused_arguments_) frame_.values[value].reset();
  auto sum = accumulated ? last_accumulations_.begin() : last_accumulations_.end();
  for (std::size_t index = 0; index < items_.size(); ++index) {
    const Item& item = items_[index];
    for (; sum != last_accumulations_.end() && sum->first < item.instruction; ++sum) accumulated(sum->second);
    if (item.awaits) await_arrivals();
    if (item.fusion != nullptr && !is_idle && run_fusion(item)) {
      index += item.fusion->count - 1;
      continue;
    }
    const bool is_due = runs(item, is_idle);
    if (is_due && !is_idle && context_.step.watch)
      context_.step.watch(*item.instruction, samples, frame_.values);
    const Profile::Timer timer(item.timing);
    try {
      if (is_due) item.operation(frame_);
    } catch (const PeerLost&) {
      throw;
    } catch (const std::exception& error) {
      throw failure(*item.instruction, error);
    }
    for (const int value : item.dying) frame_.values[value].reset();
  }
  await_arrivals();
  std::vector<at::Tensor> results;
  results.reserve(function_.results.size());
  for (const Binding& result : function_.results) results.push_back(frame_.values[result.value]);
  for (const Binding& result : function_.results) frame_.values[result.value].reset();
  return results;
}

}  // namespace baton
