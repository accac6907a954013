#include "runtime/engine/gpu/decoding.h"

#include <ATen/ATen.h>

#include "runtime/program/gpu.h"
#include "runtime/program/torch_types.h"

namespace baton {

at::Tensor decode_by(const GpuKernels& kernels, const at::Tensor& packed, const Quantization& quantization,
                     c10::ScalarType dtype) {
  const GpuKernel* kernel = kernels.named(decoding_kernel_name(quantization, from_torch(dtype).value()));
  if (kernel == nullptr) return {};
  const at::Tensor groups = packed.view({-1, quantization.group_bytes()});
  const at::Tensor decoded = at::empty({groups.size(0), quantization.group}, packed.options().dtype(dtype));
  kernels.launch(*kernel, decoded.sizes(), std::array{groups.narrow(1, 0, 1)}, std::array{decoded});
  std::vector<std::int64_t> sizes = packed.sizes().slice(0, packed.dim() - 1).vec();
  sizes.back() *= quantization.group;
  return decoded.view(sizes);
}

}  // namespace baton
