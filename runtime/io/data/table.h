#pragma once

#include "runtime/io/data/source.h"

namespace baton {

/// A CSV file that lists images with their labels, or whose rows are numbers with a label.
Source open_table(const std::filesystem::path& path, const DataOptions& options);

}  // namespace baton
