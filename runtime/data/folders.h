#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

/// The entries of a folder in order, without the hidden ones that operating systems leave.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);

std::string lower_case(std::string text);
std::string lower_case_extension(const std::filesystem::path& path);

}  // namespace baton
