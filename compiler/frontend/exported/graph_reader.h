#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/frontend/exported/graph.h"
#include "compiler/frontend/provenance/unsupported.h"

namespace baton::exported {

/// Resolves the operators and the value names of a serialized graph. The result can run only if nothing was
/// added to `unsupported`.
Graph read_graph(const nlohmann::json& graph, UnsupportedOperators& unsupported);

}  // namespace baton::exported
