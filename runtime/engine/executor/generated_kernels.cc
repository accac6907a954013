#include "runtime/engine/executor/generated_kernels.h"

#include <algorithm>

#include "runtime/engine/kernels/executable_code.h"
#include "runtime/engine/kernels/parallel.h"
#include "runtime/engine/kernels/simd.h"
#include "runtime/engine/kernels/tensors.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using Kernel = void (*)(void* const* operands, std::int64_t columns);
constexpr unsigned kUsualOperands = 12;
template <typename Item>
using PerOperand = c10::SmallVector<Item, kUsualOperands>;

/// On shorter rows the calls cost more than fusing saves.
constexpr std::int64_t kLeastColumns = 8;

/// The input like which all operands lie, so that they make one long row. Null if there is none.
const at::Tensor* flat_model(const Function& function, const Fusion& fusion,
                             const std::vector<at::Tensor>& values) {
  const auto fills_domain = [&](FusionOperand operand) {
    return operand.has_columns &&
           function.values[operand.value].shape == function.values[fusion.domain].shape;
  };
  if (fusion.reduces || !std::ranges::all_of(fusion.outputs, fills_domain)) return nullptr;
  const at::Tensor* model = nullptr;
  for (const FusionOperand input : fusion.inputs) {
    const at::Tensor& tensor = values[input.value];
    if (!input.has_columns && tensor.numel() == 1) continue;
    if (model == nullptr) model = &tensor;
    if (!fills_domain(input) || !tensor.is_non_overlapping_and_dense() || !lie_alike(tensor, *model))
      return nullptr;
  }
  return model;
}

char* start_of(const at::Tensor& tensor) {
  return static_cast<char*>(const_cast<void*>(tensor.const_data_ptr()));
}

void run_flat(Kernel kernel, const PerOperand<const at::Tensor*>& operands, std::int64_t elements) {
  parallel_for(
      (elements + simd::lanes - 1) / simd::lanes, simd::lanes, [&](std::int64_t begin, std::int64_t end) {
        PerOperand<void*> starts;
        for (const at::Tensor* tensor : operands) {
          starts.push_back(start_of(*tensor) +
                           (tensor->numel() == 1 ? 0 : begin * simd::lanes * tensor->element_size()));
        }
        kernel(starts.data(), std::min(end * simd::lanes, elements) - (begin * simd::lanes));
      });
}

void run_rows(Kernel kernel, const PerOperand<const at::Tensor*>& operands,
              const std::vector<std::int64_t>& sizes) {
  const std::int64_t axes = std::ssize(sizes) - 1;
  // The bytes from one position to the next along each axis of the domain but its last.
  std::vector<PerOperand<std::int64_t>> steps(axes);
  for (std::int64_t axis = 0; axis < axes; ++axis) {
    for (const at::Tensor* tensor : operands) {
      const std::int64_t own = axis - (std::ssize(sizes) - tensor->dim());
      steps[axis].push_back(own < 0 || tensor->size(own) == 1 ? 0
                                                              : tensor->stride(own) * tensor->element_size());
    }
  }
  PerOperand<char*> firsts;
  for (const at::Tensor* tensor : operands) firsts.push_back(start_of(*tensor));
  parallel_for(c10::multiply_integers(sizes) / sizes.back(), sizes.back(),
               [&](std::int64_t begin, std::int64_t end) {
                 PerOperand<char*> starts;
                 for (std::int64_t row = begin; row < end; ++row) {
                   starts = firsts;
                   for (std::int64_t axis = axes - 1, rest = row; rest > 0; rest /= sizes[axis--]) {
                     for (std::size_t i = 0; i < starts.size(); ++i)
                       starts[i] += rest % sizes[axis] * steps[axis][i];
                   }
                   kernel(reinterpret_cast<void* const*>(starts.data()), sizes.back());
                 }
               });
}

}  // namespace

GeneratedKernels::GeneratedKernels(const MachineCode& code) : code_(executable_copy(code)) {}

bool GeneratedKernels::run(const Function& function, const Fusion& fusion, const Extent& extent,
                           const std::set<int>& dying, std::vector<at::Tensor>& values) const {
  const std::vector<std::int64_t> sizes = function.values[fusion.domain].sizes(extent);
  const at::Tensor* flat = flat_model(function, fusion, values);
  if (c10::multiply_integers(sizes) == 0 ||
      (flat == nullptr && (sizes.empty() || sizes.back() < kLeastColumns)))
    return false;

  PerOperand<const at::Tensor*> operands;
  for (const FusionOperand input : fusion.inputs) {
    const at::Tensor& tensor = values[input.value];
    const TensorType& type = function.values[input.value];
    if (tensor.is_neg() || tensor.scalar_type() != to_torch(type.dtype) ||
        tensor.numel() != type.elements(extent))
      return false;
    if (flat == nullptr && input.has_columns && tensor.stride(-1) != 1) return false;
    operands.push_back(&tensor);
  }

  for (const FusionOperand output : fusion.outputs) {
    const TensorType& type = function.values[output.value];
    const auto spare = std::ranges::find_if(fusion.inputs, [&](FusionOperand input) {
      const at::Tensor& tensor = values[input.value];
      return output.has_columns && function.values[input.value] == type && dying.contains(input.value) &&
             is_disposable(tensor) &&
             (flat != nullptr || (tensor.is_contiguous() && tensor.sizes().equals(sizes)));
    });
    if (spare != fusion.inputs.end()) {
      values[output.value] = values[spare->value];
    } else if (flat != nullptr) {
      values[output.value] =
          at::detail::empty_strided_cpu(flat->sizes(), flat->strides(), to_torch(type.dtype));
    } else {
      values[output.value] = at::detail::empty_cpu(type.sizes(extent), to_torch(type.dtype));
    }
    operands.push_back(&values[output.value]);
  }
  const auto kernel = reinterpret_cast<Kernel>(code_.get() + fusion.entry);
  flat != nullptr ? run_flat(kernel, operands, flat->numel()) : run_rows(kernel, operands, sizes);
  return true;
}

}  // namespace baton
