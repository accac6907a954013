#pragma once

#include "compiler/frontend/frontend.h"
#include "runtime/io/data/dataset.h"

namespace baton {

/// The model's guards in terms of the request's batch size and lengths.
std::vector<Guard> guards_of(const Model& model, const TraceRequest& request);

/// Throws a UserError if a guard fails for the data's usual batches, which spares tracing a graph that is
/// wrong for them. `data` may be null. The run checks each batch.
void check_usual_batches(const Model& model, const TraceRequest& request, const Dataset* data);

}  // namespace baton
