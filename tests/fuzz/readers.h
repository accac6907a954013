#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace baton {

/// Hands `bytes` to the named reader through a file in `scratch`. A refusal is caught; any other fault is
/// not.
void feed_reader(const std::string& reader, std::string_view bytes, const std::filesystem::path& scratch);

}  // namespace baton
