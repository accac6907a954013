#pragma once

#include <vector>

#include "runtime/program/function.h"

namespace baton {

/// For each instruction: whether it serves only to predict, so that training leaves it out.
std::vector<bool> only_predicting(const Function& function);

}  // namespace baton
