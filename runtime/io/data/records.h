#pragma once

#include "runtime/io/data/source.h"

namespace baton {

/// Whether the name is that of a JSON Lines, Parquet or Arrow file.
bool names_records(const std::filesystem::path& path);

/// A sample for each record of the files, and an array for each of their fields.
Source open_records(const std::vector<std::filesystem::path>& files, const std::string& encoding);

}  // namespace baton
