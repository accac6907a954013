#pragma once

#include <ATen/core/ivalue.h>

#include <map>
#include <span>

namespace baton {

/// A fraction that follows from sizes, such as `length ** -0.5`, is no Size. So an interpreter also computes
/// it as a tensor, which a trace records for any length.
class Fractions {
 public:
  /// What the interpreter knows a value by.
  using Key = std::intptr_t;

  /// For an operation on numbers, under its name in ATen.
  void compute(std::string_view operation, std::span<const Key> keys, std::span<const c10::IValue> operands,
               Key result);
  /// What stands for a number beside the tensor `first`. Undefined unless that is such a fraction.
  at::Tensor beside(const c10::IValue& first, Key key) const;

 private:
  std::map<Key, at::Tensor> tensors_;
};

}  // namespace baton
