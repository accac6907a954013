#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace baton {

/// That folder in the user's cache. Nothing if it cannot be made, or BATON_NO_CACHE is set.
std::optional<std::filesystem::path> cache_folder(const std::string& name);

/// Differs once the running program has been built or installed again.
std::string identity_of_this_build();

}  // namespace baton
