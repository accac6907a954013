#pragma once

#include <string>
#include <vector>

#include "driver/inspect/columns.h"
#include "driver/inspect/summary.h"
#include "passes/layout/request.h"
#include "runtime/program/program.h"

namespace baton {

/// One line for each kind of parameter, such as `8.0 G trained: bf16, with f32 masters`.
std::vector<Row> weight_rows(const std::vector<Weight>& weights);
/// Such as `12.5 K`: of tokens, or of samples for a model without them.
std::string rate_text(const Throughput& throughput);
std::string rate_unit(const Throughput& throughput);
/// Such as `12 %`.
std::string percent(double share);
std::string sharding_text(Sharding shard);
/// What follows the replicas in a layout. Empty if both are 1.
std::string degrees_text(const Degrees& degrees, int expert_parallel);

/// A stage is a place in the pipeline, and a chunk is a piece of the model, of which a stage may hold
/// several. Where each stage has one chunk, both go by the stage's name.
bool has_chunks(const Summary& summary);
/// Such as `chunk 3` or `stage 1`.
std::string chunk_name(const Summary& summary, int chunk);
/// Such as `chunk 3 on stage 0` or `stage 1`.
std::string chunk_place(const Summary& summary, int chunk);

/// The loss, the layout and the notes, each after its name.
std::vector<Row> fact_rows(const Summary& summary, const Program& program);
/// These two start with their headings.
std::vector<Row> stage_rows(const Summary& summary);
std::vector<Row> memory_rows(const Summary& summary);

std::string plan_text(const Summary& summary, const Program& program);
std::string chart_text(const Summary& summary, int width);
std::string weights_text(const Summary& summary, const Program& program);
/// One line for each action of a rank.
std::string rank_text(const Program& program, int rank);

}  // namespace baton
