#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "runtime/engine/executor/executor.h"
#include "runtime/program/program.h"

namespace baton {

struct StepGradients {
  double loss = 0;
  /// Of every trained weight, by Weight::name.
  std::map<std::string, at::Tensor> gradients;
};

/// Runs step 1 without its update, with each rank as a thread, on a transport that blocks as NCCL may.
/// `batch` has one tensor for each of Program::inputs. `contents` is only called from the calling thread.
/// Throws if the ranks deadlock or their messages do not pair up. With `watch`, no generated kernel runs.
StepGradients gradients_of_one_step(const Program& program,
                                    const std::function<at::Tensor(const Weight&)>& contents,
                                    const std::vector<at::Tensor>& batch, std::uint64_t seed,
                                    const decltype(Step::watch)& watch = nullptr);

}  // namespace baton
