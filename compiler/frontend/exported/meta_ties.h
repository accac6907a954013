#pragma once

#include <map>
#include <string>

#include "compiler/frontend/exported/archive.h"
#include "compiler/frontend/exported/graph.h"

namespace baton::exported {

/// A file from the meta device lists each name of a tied weight as a parameter, and reads only one. Where a
/// module reads another's parameter in place of its own, this gives both names the same tensor. `parameters`
/// are the names of the graph's inputs that are parameters.
void restore_meta_ties(const Graph& graph, const std::map<Slot, std::string>& parameters,
                       std::map<std::string, ArchivedTensor>& tensors);

}  // namespace baton::exported
