#pragma once

#include <filesystem>
#include <memory>

#include "compiler/frontend/model.h"

namespace baton {

/// Reads a file that `torch.jit.save` wrote.
std::unique_ptr<Model> load_torchscript(const std::filesystem::path& file);

}  // namespace baton
