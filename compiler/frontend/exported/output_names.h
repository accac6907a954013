#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace baton::exported {

/// For each leaf of what `forward` returns, the keys, fields and positions that lead to it, joined by dots.
std::vector<std::string> output_names(const nlohmann::json& graph_module);

}  // namespace baton::exported
