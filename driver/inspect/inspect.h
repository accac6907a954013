#pragma once

#include <filesystem>
#include <optional>

namespace baton {

/// With none of the views, `inspect` shows the plan.
struct InspectOptions {
  std::filesystem::path artifact;
  bool modules = false;
  std::optional<int> chunk;
  std::optional<int> rank;
  bool chart = false;
  bool weights = false;
  bool memory = false;
  bool kernels = false;
  bool ptx = false;
  bool update = false;
  bool json = false;
  std::filesystem::path html;
  std::filesystem::path trace;
};

void inspect(const InspectOptions& options);

}  // namespace baton
