#pragma once

#include <string>

#include "passes/schedule/schedule.h"

namespace baton {

/// One line for each stage, at most `width` characters long, and then a legend.
std::string text_chart(const Schedule& schedule, int width);

}  // namespace baton
