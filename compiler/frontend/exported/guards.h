#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace baton::exported {

/// What `program` assumes of its inputs' sizes, as `Model::guards` gives it. `inputs` has the name of each
/// input by that of its placeholder.
std::vector<std::string> read_guards(const nlohmann::json& program,
                                     const std::map<std::string, std::string>& inputs);

}  // namespace baton::exported
