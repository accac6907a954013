#pragma once

#include <string>
#include <string_view>

#include "driver/inspect/summary.h"
#include "driver/inspect/timeline.h"
#include "runtime/program/program.h"

// The pictures of the HTML page, as SVG elements that use the page's classes.
namespace baton {

/// The chunks from top to bottom, with the tensors that go from one to another.
std::string chunk_graph(const Summary& summary, const Program& program);

/// One row for each of `ranks`. The full width stands for `seconds`.
std::string schedule_chart(const Timeline& timeline, int stages, double seconds);

/// What a stage holds during a step.
std::string memory_chart(const Summary& summary, int stage, double seconds);

}  // namespace baton
