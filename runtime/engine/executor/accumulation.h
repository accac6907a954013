#pragma once

#include <ATen/core/stack.h>

#include <cstddef>
#include <functional>
#include <map>
#include <set>

#include "runtime/engine/executor/operation.h"

namespace baton {

/// The kernels of the calls whose `accumulate` is fused.
struct Accumulations {
  /// Runs in place of a call's kernel, and leaves the accumulated result undefined.
  using Kernel = std::function<void(torch::jit::Stack&)>;

  Accumulations(const Function& function, Context& context);

  /// By the index of the call.
  std::map<std::size_t, Kernel> kernels;
  /// The `accumulate` instructions that those kernels make needless.
  std::set<std::size_t> absorbed;
};

}  // namespace baton
