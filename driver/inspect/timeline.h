#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "driver/inspect/summary.h"
#include "runtime/program/program.h"

namespace baton {

/// Something that a stage does in a step.
struct Bar {
  int stage = 0;
  /// `forward`, `backward`, `weight` or `other`.
  std::string kind;
  /// Short enough to stand in the bar.
  std::string label;
  std::string description;
  double start = 0;
  double end = 0;
};

struct Timeline {
  std::vector<Bar> bars;
  double step_seconds = 0;
};

Timeline planned_timeline(const Summary& summary);

/// The first replicas in the step of median length in a trace of `baton run`.
/// Throws a UserError if the file is no trace of `program`.
Timeline measured_timeline(const std::filesystem::path& trace, const Summary& summary,
                           const Program& program);

}  // namespace baton
