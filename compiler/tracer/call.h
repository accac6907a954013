#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace baton::tracing {

using Stack = std::vector<c10::IValue>;

/// What the model does cannot be recorded. The catcher knows the place.
class Untraceable : public std::runtime_error {
 public:
  Untraceable(const std::string& problem, std::string help)
      : std::runtime_error(problem), help_(std::move(help)) {}

  const std::string& help() const { return help_; }

 private:
  std::string help_;
};

/// An operator of the dispatcher with its arguments.
struct Call {
  c10::OperatorHandle op;
  Stack arguments;

  /// Trailing arguments that are left out take their defaults.
  static Call of(std::string_view callee, Stack arguments);
  /// Takes the arguments off a boxed kernel's stack.
  static Call pop(const c10::OperatorHandle& op, Stack& stack);

  const c10::FunctionSchema& schema() const { return op.schema(); }
  /// The name without `aten::` and the overload.
  std::string_view family() const;
  bool has(std::string_view name) const;
  const c10::IValue& operator[](std::string_view name) const;
  c10::IValue& operator[](std::string_view name);
  /// Undefined where the argument is none or the schema lacks it.
  at::Tensor tensor(std::string_view name) const;
  /// All tensor arguments, apart from numbers that were wrapped as tensors.
  std::vector<at::Tensor> tensors() const;
  Call with_tensors(const std::function<at::Tensor(const at::Tensor&)>& replace) const;
  Stack run() const;
};

/// The tensors on a stack, with lists flattened and undefined ones kept.
std::vector<at::Tensor> tensors_in(const Stack& stack);
Stack with_tensors(const Stack& stack, const std::function<at::Tensor(const at::Tensor&)>& replace);

bool is_wrapped_number(const at::Tensor& tensor);

}  // namespace baton::tracing
