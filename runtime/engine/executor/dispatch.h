#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/core/stack.h>

#include <cstdint>
#include <string>

namespace baton {

/// An operator of LibTorch's dispatcher, made to accept operands of any strides.
class DispatchedOperator {
 public:
  /// `name` is such as `aten::add.Tensor`.
  explicit DispatchedOperator(const std::string& name);

  const c10::FunctionSchema& schema() const { return handle_.schema(); }

  /// Replaces the arguments on `stack` with the results.
  void call(torch::jit::Stack& stack) const;

 private:
  enum class Operands : std::uint8_t {
    any_strides,
    contiguous,
    /// Contiguous, and at the start of their storage.
    copied,
  };

  c10::OperatorHandle handle_;
  Operands operands_;
  bool is_batch_norm_backward_;
};

/// An operator's results, one for each of an instruction's. What is no tensor is undefined.
std::vector<at::Tensor> tensors_in(const torch::jit::Stack& results);

}  // namespace baton
