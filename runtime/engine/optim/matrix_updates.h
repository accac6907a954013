#pragma once

#include <vector>

#include "runtime/engine/optim/update_function.h"
#include "runtime/program/program.h"

// The built-in optimizers that need whole matrices, as `torch.optim` defines them.
namespace baton {

UpdateFunction muon();
UpdateFunction adafactor();

/// By weight: whether it is the matrix of a linear layer other than the model's last.
std::vector<bool> hidden_matrices(const Program& program);

}  // namespace baton
