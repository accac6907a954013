#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/inspect/summary.h"
#include "passes/layout/search.h"

namespace baton {

void summarise_layout(const Layout& layout, Summary& summary);
/// Adds what is known only once the program is emitted.
void summarise_program(const Program& program, const Model& model, Summary& summary);

/// The plans side by side, the last of which is that of `auto`.
std::string comparison_text(const std::vector<Layout>& layouts);
std::string comparison_json(const std::vector<Layout>& layouts);

}  // namespace baton
