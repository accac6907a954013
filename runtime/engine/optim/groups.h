#pragma once

#include <optional>
#include <string>

namespace baton {

/// What one `--group` sets for the parameters that match its pattern.
struct ParameterGroup {
  std::string pattern;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
};

/// Reads `PATTERN:KEY=VALUE,...`. Throws a UserError.
ParameterGroup parse_group(const std::string& text);

}  // namespace baton
