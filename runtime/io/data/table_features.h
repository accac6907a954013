#pragma once

#include "runtime/io/data/table_columns.h"

namespace baton {

/// What a flag, or the model's list of features, has said of a column.
enum class Claim : std::uint8_t { none, label, feature, ignored };

/// For each of `known`, the column of that title, whatever its letter case and Unicode form.
std::vector<std::optional<std::size_t>> columns_titled(const std::vector<std::string>& known,
                                                       const std::vector<std::string>& titles);

/// Fills in the features of a table of numbers, whose labels are settled. Throws a UserError for a column
/// that may or may not be one, and where they are not those that the model knows.
void choose_features(TableColumns& columns, const std::vector<Claim>& claims, const DataOptions& options,
                     const std::filesystem::path& path);

}  // namespace baton
