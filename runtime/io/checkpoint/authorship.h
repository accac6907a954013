#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

namespace baton {

/// Empty for anything but a regular file, and so for a link too.
std::string start_of_file(const std::filesystem::path& path, std::size_t bytes);

/// Whether any release of Baton wrote this safetensors file.
bool is_safetensors_of_baton(const std::filesystem::path& path);

}  // namespace baton
