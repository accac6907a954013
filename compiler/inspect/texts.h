#pragma once

#include <string>

#include "compiler/inspect/summary.h"
#include "runtime/program/program.h"

namespace baton {

/// Such as `2 stages x 1 replica, 8 micro-batches of 8 rows, zb-v`.
std::string layout_text(const Summary& summary, const Program& program);
std::string plan_text(const Summary& summary, const Program& program);
std::string memory_text(const Summary& summary);
std::string chart_text(const Summary& summary, int width);
std::string weights_text(const Summary& summary, const Program& program);
/// One line for each action of a rank.
std::string rank_text(const Program& program, int rank);

}  // namespace baton
