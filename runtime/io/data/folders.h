#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace baton {

/// The entries of a folder in order, without the hidden ones that operating systems leave.
std::vector<std::filesystem::path> visible_entries(const std::filesystem::path& folder);

enum class DataPart : std::uint8_t { unnamed, training, validation, test };

/// By the first word of a file's name that says so, as in `fineweb_val_01.bin` or `trainLabels.csv`.
DataPart part_named_by(const std::filesystem::path& path);

std::string lower_case_extension(const std::filesystem::path& path);

}  // namespace baton
