#pragma once

#include <filesystem>
#include <vector>

namespace baton {

/// Writes one page, which needs no network, with the curves of the runs in `folders` together.
void write_report(const std::vector<std::filesystem::path>& folders, const std::filesystem::path& page);

}  // namespace baton
