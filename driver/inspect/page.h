#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/inspect/summary.h"
#include "driver/inspect/timeline.h"
#include "runtime/program/program.h"

namespace baton {

/// One HTML page that has no script and loads nothing. `listings` holds each chunk's IR.
std::string html_page(const std::string& title, const Summary& summary, const Program& program,
                      const std::vector<std::string>& listings, const std::optional<Timeline>& measured);

}  // namespace baton
