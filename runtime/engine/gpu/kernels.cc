#include "runtime/engine/gpu/kernels.h"

#include <algorithm>
#include <numeric>

#include "runtime/engine/gpu/driver.h"
#include "runtime/engine/gpu/graph.h"
#include "runtime/engine/gpu/operands.h"
#include "runtime/engine/kernels/executable_code.h"

namespace baton {
namespace {

using Twin = void (*)(const std::int64_t* parameters, std::int64_t block);

std::vector<std::int64_t> parameters_of(at::IntArrayRef domain, const std::vector<at::Tensor>& operands) {
  // Neighbouring threads are to write neighbouring rows.
  std::vector<std::int64_t> axes(domain.size() - 1);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(axes, std::greater(),
                           [&](std::int64_t axis) { return operands.back().stride(axis); });
  std::vector<std::int64_t> words;
  words.reserve((1 + operands.size()) * domain.size());
  for (const std::int64_t axis : axes) words.push_back(domain[axis]);
  words.push_back(domain.back());
  for (const at::Tensor& operand : operands) {
    words.push_back(reinterpret_cast<std::int64_t>(operand.const_data_ptr()));
    for (const std::int64_t axis : axes) words.push_back(operand.stride(axis));
  }
  return words;
}

}  // namespace

GpuKernels::GpuKernels(const Program& program, c10::Device device)
    : kernels_(program.gpu_code.kernels), device_(device) {
  if (kernels_.empty()) return;
  if (!device.is_cpu()) {
    entries_ = load_on_gpu(program.gpu_code);
    return;
  }
  twins_ = executable_copy(program.code);
  if (twins_ == nullptr) return;
  for (const GpuKernel& kernel : kernels_) entries_.push_back(twins_.get() + kernel.entry);
}

const GpuKernel* GpuKernels::named(std::string_view name) const {
  const auto found = std::ranges::find(kernels_, name, &GpuKernel::name);
  return usable() && found != kernels_.end() ? &*found : nullptr;
}

void GpuKernels::launch(const GpuKernel& kernel, at::IntArrayRef domain, std::span<const at::Tensor> inputs,
                        std::span<const at::Tensor> outputs) const {
  TORCH_CHECK(std::ssize(domain) == kernel.axes + 1 &&
                  std::ssize(inputs) + std::ssize(outputs) == kernel.operands &&
                  domain.back() % kernel.lanes == 0,
              kernel.name, " takes other operands");
  const std::int64_t elements = c10::multiply_integers(domain);
  if (elements == 0) return;
  std::vector<at::Tensor> operands;
  for (const at::Tensor& input : inputs) {
    at::Tensor& rows = operands.emplace_back(along_rows(input.resolve_neg(), domain));
    if (!suits_lanes(rows, kernel.lanes))
      rows = along_rows(input.clone(at::MemoryFormat::Contiguous), domain);
  }
  for (const at::Tensor& output : outputs) {
    const at::Tensor& rows = operands.emplace_back(along_rows(output, domain));
    TORCH_CHECK(rows.is_alias_of(output) && suits_lanes(rows, kernel.lanes), kernel.name,
                " cannot write an output");
  }
  const std::int64_t blocks = kernel.reduces
                                  ? elements / domain.back()
                                  : ((elements / kernel.lanes) + kernel.threads - 1) / kernel.threads;
  void* entry = entries_.at(&kernel - kernels_.data());
  if (!device_.is_cpu()) return launch_on_gpu(entry, blocks, kernel.threads, parameters_of(domain, operands));
  run_in_emulated_graph([=, words = parameters_of(domain, operands), kept = operands] {
    for (std::int64_t block = 0; block < blocks; ++block) reinterpret_cast<Twin>(entry)(words.data(), block);
  });
}

}  // namespace baton
