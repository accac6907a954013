#pragma once

#include <string>

#include "runtime/program/program.h"

namespace baton {

/// Such as `chunk 3 on stage 0`, or just `stage 1` where each stage has one chunk.
std::string chunk_place(const Program& program, int chunk);

/// How a run is spread over its ranks, as JSON. `plan` is the JSON in the artifact, or empty.
std::string layout_note(const Program& program, const std::string& plan);

}  // namespace baton
