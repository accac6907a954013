#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/artifact/artifact.h"
#include "runtime/data/dataset.h"
#include "runtime/data/row_order.h"
#include "runtime/launch/run_options.h"
#include "runtime/optim/options.h"

namespace baton {

/// What a run trains, on what, and for how long.
struct Job {
  /// Opens the data. Throws a UserError if the options cannot work with it.
  Job(Artifact compiled, RunOptions given);

  /// The checks that read whole files. Throws a UserError.
  void check_files() const;
  const Program& program() const { return artifact.program(); }
  UpdateOptions update_options() const;
  /// Of `validation_data`, or else of `data`.
  std::vector<std::int64_t> validation_rows() const;
  bool validates_after(std::int64_t step) const;
  /// What decides the rows of each step and the form of the optimizer's state.
  std::map<std::string, std::string> settings_to_resume() const;

  Artifact artifact;
  RunOptions options;
  Dataset data;
  std::optional<Dataset> validation_data;
  RowOrder::Settings order;
  std::int64_t steps = 0;
};

}  // namespace baton
