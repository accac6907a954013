#pragma once

#include <vector>

#include "runtime/engine/step/step_report.h"
#include "runtime/io/report/event_log.h"
#include "runtime/program/program.h"

namespace baton {

/// For each layer of experts: each expert's share of the step's choices, and the largest over an even share.
NamedNumbers expert_loads(const Program& program, const std::vector<RankStatistics>& ranks);

}  // namespace baton
