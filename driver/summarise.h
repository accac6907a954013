#pragma once

#include "compiler/frontend/model.h"
#include "driver/inspect/summary.h"
#include "passes/layout/search.h"

namespace baton {

void summarise_layout(const Layout& layout, const LayoutRequest& request, const CostModel& costs,
                      Summary& summary);
/// Adds what is known only once the program is emitted.
void summarise_program(const Program& program, const Model& model, Summary& summary);

}  // namespace baton
