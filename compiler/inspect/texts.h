#pragma once

#include <string>
#include <vector>

#include "compiler/inspect/columns.h"
#include "compiler/inspect/summary.h"
#include "runtime/program/program.h"

namespace baton {

/// The loss, the layout and the notes, each after its name.
std::vector<Row> fact_rows(const Summary& summary, const Program& program);
/// These two start with their headings.
std::vector<Row> rank_rows(const Summary& summary);
std::vector<Row> memory_rows(const Summary& summary);

std::string plan_text(const Summary& summary, const Program& program);
std::string chart_text(const Summary& summary, int width);
std::string weights_text(const Summary& summary, const Program& program);
/// One line for each action of a rank.
std::string rank_text(const Program& program, int rank);

}  // namespace baton
