#pragma once

#include <array>

#include "runtime/engine/executor/operation.h"
#include "runtime/program/gpu.h"

namespace baton {

/// For a `random` instruction whose result has that type.
Operation random_operation(const Instruction& instruction, const TensorType& type, const Context& context);

/// What a generated kernel reads to make the same draws.
class DrawOperands {
 public:
  /// All must outlive it.
  DrawOperands(const Instruction& instruction, const TensorType& type, const Context& context);

  /// Each is one number, or has the draws' shape with one column.
  std::array<at::Tensor, kDrawOperands> of(const Portion& rows);

 private:
  const Instruction& instruction_;
  const TensorType& type_;
  const Context& context_;
  at::Tensor operation_;
  /// Where the lengths are fixed, a recorded step relies on it to stay.
  at::Tensor places_;
};

}  // namespace baton
