#include "runtime/engine/executor/gpu_fusion.h"

#include "runtime/engine/gpu/operands.h"
#include "runtime/program/torch_types.h"

namespace baton {

GpuFusion::GpuFusion(const Function& function, const Fusion& fusion, const Context& context)
    : function_(function), fusion_(fusion), context_(context) {
  for (const Instruction& member : std::span(function.instructions).subspan(fusion.first, fusion.count)) {
    if (member.opcode == Instruction::Opcode::random)
      draws_.emplace_back(member, function.values.at(member.results.at(0)), context);
  }
}

bool GpuFusion::run(Frame& frame) {
  const Extent extent = frame.samples->extent();
  const std::vector<std::int64_t> domain = function_.values[fusion_.domain].sizes(extent);
  if (c10::multiply_integers(domain) == 0 || (!draws_.empty() && !context_.step.training)) return false;
  std::vector<at::Tensor> inputs;
  for (const FusionOperand input : fusion_.inputs) {
    const at::Tensor& tensor = inputs.emplace_back(frame.values[input.value]);
    const TensorType& type = function_.values[input.value];
    // Some of LibTorch's kernels give other types on a GPU than they were traced with.
    if (tensor.scalar_type() != to_torch(type.dtype)) inputs.back() = tensor.to(to_torch(type.dtype));
    if (!inputs.back().sizes().equals(type.sizes(extent)))
      inputs.back() = inputs.back().reshape(type.sizes(extent));
  }
  std::vector<at::Tensor> outputs;
  for (const FusionOperand output : fusion_.outputs) {
    const TensorType& type = function_.values[output.value];
    const std::vector<std::int64_t> sizes = type.sizes(extent);
    const std::span models = std::span(inputs).first(sizes == domain ? inputs.size() : 0);
    frame.values[output.value] = outputs.emplace_back(
        empty_like_one_of(models, sizes, at::TensorOptions(context_.device).dtype(to_torch(type.dtype))));
  }
  for (RandomOperands& draw : draws_) std::ranges::move(draw.of(*frame.samples), std::back_inserter(inputs));
  context_.gpu_kernels.launch(context_.program.gpu_code.kernels[fusion_.entry], domain, inputs, outputs);
  return true;
}

}  // namespace baton
