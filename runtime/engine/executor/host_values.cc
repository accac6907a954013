#include "runtime/engine/executor/host_values.h"

#include "runtime/engine/executor/arguments.h"
#include "runtime/engine/executor/dispatch.h"
#include "runtime/engine/executor/operation.h"
#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/kernels/prefixes.h"
#include "runtime/program/torch_types.h"

namespace baton {

class HostValues::Evaluation {
 public:
  Evaluation(HostValues& host, const Function& function, const Microbatch& samples)
      : host_(host), function_(function), makers_(host.makers_[&function]), samples_(samples) {
    if (!makers_.empty()) return;
    makers_.resize(function.values.size());
    for (const Instruction& instruction : function.instructions) {
      for (const int result : instruction.results) {
        if (result >= 0) makers_[result] = &instruction;
      }
    }
  }

  at::Tensor of(int value) {
    if (!known_.try_emplace(value).second || makers_[value] == nullptr) return known_[value];
    const Instruction& maker = *makers_[value];
    if (maker.opcode == Instruction::Opcode::input) known_[value] = input(maker.name);
    if (maker.opcode == Instruction::Opcode::read) known_[value] = constant(maker.name, value);
    if (maker.opcode == Instruction::Opcode::places && maker.arguments.size() == 1)
      known_[value] = samples_.places_on_host.at(maker.arguments[0].integer.fixed);
    if (maker.opcode == Instruction::Opcode::call &&
        (maker.name.starts_with("aten::") || maker.name == kFirstCopies))
      call(maker);
    return known_[value];
  }

 private:
  at::Tensor input(const std::string& name) const {
    const Step& step = host_.context_.step;
    const std::vector<Input>& inputs = host_.context_.program.inputs;
    return samples_.of((step.inputs_on_host.empty() ? step.inputs : step.inputs_on_host)
                           .at(std::ranges::find(inputs, name, &Input::name) - inputs.begin()));
  }

  at::Tensor constant(const std::string& name, int value) const {
    const Context& context = host_.context_;
    const int weight = context.weight_named(name);
    if (context.program.weights[weight].role != WeightRole::constant || name == kLossScale) return {};
    at::Tensor& kept = host_.constants_[name];
    if (!kept.defined()) kept = download(context.weights.values[weight]);
    return kept.to(to_torch(function_.values[value].dtype));
  }

  void call(const Instruction& instruction) {
    if (!std::ranges::all_of(values_in(instruction.arguments),
                             [&](int value) { return of(value).defined(); }))
      return;
    const DispatchedOperator op(instruction.name);
    torch::jit::Stack stack;
    for (const Argument& argument : instruction.arguments) {
      stack.push_back(to_ivalue(argument, op.schema().arguments()[stack.size()], samples_.extent(), at::kCPU,
                                [&](int value) { return known_[value]; }));
    }
    op.call(stack);
    const std::vector<at::Tensor> results = tensors_in(stack);
    for (std::size_t index = 0; index < std::min(results.size(), instruction.results.size()); ++index)
      known_[instruction.results[index]] = results[index];
  }

  HostValues& host_;
  const Function& function_;
  std::vector<const Instruction*>& makers_;
  const Microbatch& samples_;
  std::map<int, at::Tensor> known_;
};

std::vector<at::Tensor> HostValues::compute(const Function& function, std::span<const int> values,
                                            const Microbatch& samples) {
  const OnHost on_host;
  Evaluation evaluation(*this, function, samples);
  std::vector<at::Tensor> results;
  for (const int value : values) results.push_back(value < 0 ? at::Tensor() : evaluation.of(value));
  return results;
}

void HostValues::remember(const at::Tensor& on_device, const at::Tensor& on_host) {
  copies_[on_device.unsafeGetTensorImpl()] = {on_device, on_host};
}

at::Tensor HostValues::copy_of(const at::Tensor& on_device) {
  if (!copies_.contains(on_device.unsafeGetTensorImpl())) remember(on_device, download(on_device));
  return copies_[on_device.unsafeGetTensorImpl()].second;
}

}  // namespace baton
