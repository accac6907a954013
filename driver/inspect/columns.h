#pragma once

#include <string>
#include <vector>

namespace baton {

using Row = std::vector<std::string>;

/// One line a row, with the cells aligned. Control characters, which a terminal would obey, become `?`.
std::string in_columns(const std::vector<Row>& rows);

}  // namespace baton
