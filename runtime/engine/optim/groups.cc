#include "runtime/engine/optim/groups.h"

#include <fmt/format.h>

#include <cmath>
#include <ranges>
#include <string_view>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/numbers.h"

namespace baton {

ParameterGroup parse_group(const std::string& text) {
  const auto refusal = [&](const std::string& why) {
    return UserError(fmt::format("cannot read --group '{}': {}", text, why),
                     "write PATTERN:KEY=VALUE,... with the keys lr and weight-decay, such as "
                     "'head:lr=0.01,weight-decay=0'");
  };
  const std::size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == text.size())
    throw refusal("it lacks a pattern or a setting");
  ParameterGroup group{.pattern = text.substr(0, colon)};
  for (const auto part : std::views::split(std::string_view(text).substr(colon + 1), ',')) {
    std::string setting(part.begin(), part.end());
    std::erase(setting, ' ');
    const std::string key = setting.substr(0, setting.find('='));
    if (key == setting || (key != "lr" && key != "weight-decay" && key != "weight_decay"))
      throw refusal(fmt::format("'{}' is no setting", setting));
    std::optional<double>& value = key == "lr" ? group.learning_rate : group.weight_decay;
    if (value) throw refusal(fmt::format("it sets {} twice", key));
    value = parse_number<double>(setting.substr(key.size() + 1));
    if (!value || !std::isfinite(*value) || *value < 0)
      throw refusal(fmt::format("{} must be a number that is at least 0", key));
  }
  return group;
}

}  // namespace baton
