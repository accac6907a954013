#pragma once

#include <filesystem>
#include <memory>

#include "compiler/frontend/model.h"

namespace baton {

/// Reads a file that `torch.export.save` wrote.
std::unique_ptr<Model> load_exported(const std::filesystem::path& file);

}  // namespace baton
