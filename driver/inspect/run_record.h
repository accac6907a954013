#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "driver/inspect/curve_chart.h"

namespace baton {

/// What a run left in its folder. Whatever it did not record is empty.
struct RunRecord {
  /// By their names, each over the steps.
  std::map<std::string, Curve> metrics;
  Curve gradient_norm;
  /// The wall time at the end of each step.
  Curve seconds;
  /// What each step but the first worked through, and how long that took, without validations.
  Curve samples;
  Curve tokens;
  Curve step_seconds;
  std::optional<double> wall_seconds;
  /// Of the fullest rank.
  std::optional<double> peak_tensor_bytes;
  std::optional<double> peak_state_bytes;
  /// Such as `--lr` and `0.01`.
  std::map<std::string, std::string> flags;
  /// By the keys of `layout.json`.
  std::map<std::string, std::string> layout;
};

/// The files that `read_run` opens.
std::vector<std::filesystem::path> files_of_run(const std::filesystem::path& folder);

/// The run may still be going. Throws a UserError if the folder has no steps.
RunRecord read_run(const std::filesystem::path& folder);

}  // namespace baton
