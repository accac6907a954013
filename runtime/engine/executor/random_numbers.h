#pragma once

#include <array>

#include "runtime/engine/executor/operation.h"
#include "runtime/program/gpu.h"

namespace baton {

/// For a `random` instruction whose result has that type.
Operation random_operation(const Instruction& instruction, const TensorType& type, const Context& context);

/// What a generated kernel reads to make the same random numbers.
class RandomOperands {
 public:
  /// All must outlive it.
  RandomOperands(const Instruction& instruction, const TensorType& type, const Context& context);

  /// Each is one number, or has the random numbers' shape with one column.
  std::array<at::Tensor, kRandomOperands> of(const Microbatch& samples);

 private:
  const Instruction& instruction_;
  const TensorType& type_;
  const Context& context_;
  at::Tensor operation_;
  /// Where the lengths are fixed, a recorded step relies on it to stay.
  at::Tensor places_;
};

}  // namespace baton
