#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// A program's generated kernels, loaded on a GPU. On a CPU, their twins with loops for the threads run.
class GpuKernels {
 public:
  /// `program` must outlive it.
  GpuKernels(const Program& program, c10::Device device);

  /// False if there are none, or this CPU cannot run the twins.
  bool usable() const { return !entries_.empty(); }
  /// Null if there is none.
  const GpuKernel* named(std::string_view name) const;

  /// Each operand has as many rows as `domain`, or broadcasts to them. Inputs are copied if they do not lie
  /// as the kernel reads them, and outputs must.
  void launch(const GpuKernel& kernel, at::IntArrayRef domain, std::span<const at::Tensor> inputs,
              std::span<const at::Tensor> outputs) const;

 private:
  const std::vector<GpuKernel>& kernels_;
  c10::Device device_;
  std::shared_ptr<char> twins_;
  /// For each kernel, the driver's handle or the twin's address.
  std::vector<void*> entries_;
};

}  // namespace baton
