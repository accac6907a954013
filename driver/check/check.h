#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <ostream>
#include <set>
#include <string>

#include "compiler/frontend/frontend.h"
#include "runtime/program/program.h"

namespace baton {

struct CheckRequest {
  /// One batch of each array of the data.
  std::map<std::string, at::Tensor> batch;
  TraceRequest trace;
  /// The name of the output that is the loss.
  std::string loss_output;
  std::uint64_t seed = 0;
  /// The weights that the user has frozen, although the model file trains them.
  std::set<std::string> frozen;
  /// See `ir::kWidePlaces`.
  std::set<std::string> float32_places;
};

/// Prints how far the program's loss and gradients are from those of the uncut model. Returns the exit
/// status, which is 1 if that is beyond rounding. The model's buffers are updated as by one step.
int check_gradients(Model& model, const Program& program,
                    const std::function<at::Tensor(const Weight&)>& contents, const CheckRequest& request,
                    std::ostream& out);

}  // namespace baton
