#pragma once

#include <vector>

#include "compiler/frontend/exported/graph.h"

namespace baton::exported {

std::vector<c10::IValue> run_graph(const Graph& graph, const std::vector<c10::IValue>& inputs,
                                   RunObserver& observer);

/// Whether running the graph may change the tensor in `slot`, directly or through a view.
bool writes_to(const Graph& graph, Slot slot);

}  // namespace baton::exported
