#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/stack.h>

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "runtime/engine/executor/operation.h"

namespace baton {

/// Turns the arguments of a `call` into the stack that its operator takes.
class ArgumentStack {
 public:
  /// The values in `dying` are not used after this call, so they are moved out of the frame.
  ArgumentStack(const std::vector<Argument>& arguments, const c10::FunctionSchema& schema,
                const std::set<int>& dying, c10::Device device);

  /// Replaces the contents of `stack`.
  void fill(torch::jit::Stack& stack, Frame& frame);

 private:
  /// An argument that holds values of the function, or sizes that vary with more than the samples.
  struct Operand {
    std::size_t position;
    bool movable;
  };

  const torch::jit::Stack& constants(std::int64_t samples);

  const std::vector<Argument>& arguments_;
  const c10::FunctionSchema& schema_;
  c10::Device device_;
  std::vector<Operand> operands_;
  /// By the sample count, with none in the operands' places.
  std::map<std::int64_t, torch::jit::Stack> constants_;
};

}  // namespace baton
