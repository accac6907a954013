#pragma once

#include "compiler/tracer/interception.h"

namespace baton::tracing {

/// While it lives, this thread computes as under `torch.autocast` with `dtype`. It does nothing for float32.
class Autocast {
 public:
  /// With `as_on_cuda`, what CUDA's autocast keeps in float32 stays so too, provided that an Interception
  /// lives.
  Autocast(c10::ScalarType dtype, bool as_on_cuda);
  Autocast(const Autocast&) = delete;
  ~Autocast();

  /// `tensor` as an operand of a matrix product.
  static at::Tensor lowered(const at::Tensor& tensor);
  /// Casts the operands where the device's autocast would, and the CPU's, which does the rest, would not.
  static void cast_as_listed(Call& call);
  /// Whether one lives that would cast the call's operands, which are all float32, to its half-precision
  /// type.
  static bool would_downcast(const Call& call);

 private:
  bool was_enabled_;
  bool cached_;
  c10::ScalarType earlier_dtype_;
};

/// Matrix products and the like, with their overloads.
const std::set<std::string>& downcast_operators();

/// Those whose operands CUDA's autocast brings to the widest of their types.
const std::set<std::string>& promoted_operators();

/// They upcast the operands of the operators that only CUDA's autocast keeps in float32.
const Replacements& upcast_replacements();

}  // namespace baton::tracing
