#include "runtime/engine/gpu/update.h"

#include "runtime/engine/gpu/operands.h"
#include "runtime/program/torch_types.h"

namespace baton {

bool update_by(const GpuKernels& kernels, const UpdatedWeight& weight, const at::Tensor& factors,
               const at::Tensor& scale) {
  const DType computed =
      weight.narrow.defined() ? from_torch(weight.narrow.scalar_type()).value() : DType::f32;
  if (weight.master.scalar_type() != at::kFloat || weight.master.dim() != 1) return false;
  std::vector<at::Tensor> outputs = weight.moments;
  outputs.push_back(weight.master);
  std::vector<at::Tensor> inputs = factors.unbind();
  inputs.insert(inputs.end(), {scale, weight.gradient});
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  if (weight.narrow.defined()) outputs.push_back(weight.narrow);
  const auto is_aligned = [](const at::Tensor& flat) {
    return flat.numel() % kUpdateLanes == 0 && suits_lanes(flat, kUpdateLanes);
  };
  const int lanes =
      is_aligned(weight.gradient) && std::ranges::all_of(outputs, is_aligned) ? kUpdateLanes : 1;
  const GpuKernel* kernel =
      kernels.named(update_kernel_name(static_cast<int>(weight.moments.size()), computed, lanes));
  if (kernel == nullptr) return false;
  kernels.launch(*kernel, weight.master.sizes(), inputs, outputs);
  return true;
}

}  // namespace baton
