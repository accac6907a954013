#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace baton {

/// Writes the model folder of `base` with a product added to some weights. For a weight NAME, `factors` has
/// NAME.left and NAME.right as stacks of matrices. Its metadata lists the types and shapes of all weights.
void merge_adapters(const std::filesystem::path& factors, const std::vector<std::string>& base,
                    const std::filesystem::path& folder);

}  // namespace baton
