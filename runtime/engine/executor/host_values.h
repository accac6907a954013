#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <span>
#include <vector>

#include "runtime/engine/executor/microbatch.h"
#include "runtime/program/program.h"

namespace baton {

struct Context;

/// Gives the host the values that it has to read, such as masks, without waiting for the GPU. It computes
/// them a second time from its own copy of the batch.
class HostValues {
 public:
  explicit HostValues(const Context& context) : context_(context) {}

  /// Undefined where a value does not follow from the batch and constants alone.
  std::vector<at::Tensor> compute(const Function& function, std::span<const int> values,
                                  const Microbatch& samples);

  /// Until the step ends, these two wait at most once for each tensor.
  void remember(const at::Tensor& on_device, const at::Tensor& on_host);
  at::Tensor copy_of(const at::Tensor& on_device);
  void begin_step() { copies_.clear(); }

 private:
  class Evaluation;

  const Context& context_;
  /// By function and value: the instruction that makes it, or null.
  std::map<const Function*, std::vector<const Instruction*>> makers_;
  std::map<std::string, at::Tensor> constants_;
  /// Each holds the device's tensor too, so that no other gets its address.
  std::map<const void*, std::pair<at::Tensor, at::Tensor>> copies_;
};

}  // namespace baton
