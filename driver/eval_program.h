#pragma once

#include "driver/compilation.h"

namespace baton {

/// The texts that an artifact needs for evaluation: none if the training program serves. Throws a UserError
/// if the model cannot be compiled in `eval()` mode.
std::map<std::string, std::string> eval_texts(const Compilation& training, const Program& program);

}  // namespace baton
