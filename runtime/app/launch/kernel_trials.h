#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <memory>

#include "runtime/engine/executor/executor.h"

namespace baton {

enum class KernelVerdict : std::uint8_t { passes, disagrees, is_slower, faults, is_unchecked };

/// Runs a program's generated kernels beside the operations of LibTorch that they stand for.
class KernelTrials {
 public:
  /// Loads the kernels.
  KernelTrials(const Program& program, c10::Device device);

  /// By its index in GpuCode::kernels. Only a real GPU is timed. A kernel that faults may throw, or end the
  /// process.
  KernelVerdict run(int kernel);

 private:
  KernelVerdict run_fusion(int function);
  KernelVerdict run_head(const GpuKernel& kernel, bool forward, DType dtype);
  KernelVerdict run_update(const GpuKernel& kernel, int moments, DType computed);
  KernelVerdict run_decoding(const Quantization& quantization, DType dtype);

  c10::Device device_;
  std::vector<Quantization> quantizations_;
  /// Has a function for each fusion's kernel, with nothing else in it.
  Program program_;
  WeightStore no_weights_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace baton
