#pragma once

#include <string>
#include <vector>

#include "passes/layout/search.h"

// What `baton plan` prints: the plans side by side, the last of which is that of `auto`.
namespace baton {

std::string comparison_text(const std::vector<Layout>& layouts, const DeviceDescription& device);
std::string comparison_json(const std::vector<Layout>& layouts, const DeviceDescription& device);

}  // namespace baton
