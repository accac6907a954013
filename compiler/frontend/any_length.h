#pragma once

#include <map>
#include <string>

#include "compiler/tracer/unify.h"

namespace baton {

/// The model's graph for all lengths of `arrays`, whose least values it raises to where that graph holds.
/// `samples` is given if the model takes no other number. `own_sizes` gives the file's expressions in the
/// arrays' lengths. Throws a UserError if there is no such graph.
std::unique_ptr<mlir::Block> for_any_length(const tracing::TraceAt& trace_at,
                                            std::optional<std::int64_t> samples,
                                            std::map<std::string, TensorType>& arrays,
                                            const std::function<std::vector<Size>()>& own_sizes);

}  // namespace baton
