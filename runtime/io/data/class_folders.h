#pragma once

#include "runtime/io/data/source.h"

namespace baton {

/// Each subfolder is a class, and holds its images at any depth. It has no arrays if there are no images.
Source open_class_folders(const std::filesystem::path& folder, const DataOptions& options);

}  // namespace baton
