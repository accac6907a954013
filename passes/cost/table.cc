#include "passes/cost/table.h"

#include <fmt/format.h>

#include <cmath>
#include <stdexcept>

#include "passes/cost/json_file.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/file/atomic_file.h"

namespace baton {
namespace {

using nlohmann::json;

constexpr int kVersion = 1;
constexpr const char* kHelp = "write one with `baton profile`";

double seconds_in(const json& object, const char* key) {
  constexpr double kMostSeconds = 1e6;
  const double seconds = object.at(key);
  if (seconds < 0 || seconds > kMostSeconds) throw std::out_of_range(fmt::format("'{}' is {}", key, seconds));
  return seconds;
}

CostTable parse(const json& file) {
  CostTable table;
  table.device = file.at("device");
  table.update_seconds_per_byte = seconds_in(file, "update_seconds_per_byte");
  for (const auto& [signature, timings] : file.at("operations").items()) {
    for (const json& timing : timings) {
      const std::int64_t samples = timing.at("rows");
      if (samples < 1) throw std::out_of_range(fmt::format("'rows' is {}", samples));
      table.operations[signature][samples] = {.forward = seconds_in(timing, "forward"),
                                              .backward = seconds_in(timing, "backward"),
                                              .weight = seconds_in(timing, "weight")};
    }
  }
  return table;
}

}  // namespace

PhaseSeconds CostTable::seconds(const std::string& signature, std::int64_t samples) const {
  const std::map<std::int64_t, PhaseSeconds>& timings = operations.at(signature);
  auto above = timings.lower_bound(samples);
  if (above == timings.begin()) return above->second;
  std::pair<std::int64_t, PhaseSeconds> low;
  if (above == timings.end()) {
    --above;
  } else {
    low = *std::prev(above);
  }
  const double share =
      static_cast<double>(samples - low.first) / static_cast<double>(above->first - low.first);
  return {.forward = std::lerp(low.second.forward, above->second.forward, share),
          .backward = std::lerp(low.second.backward, above->second.backward, share),
          .weight = std::lerp(low.second.weight, above->second.weight, share)};
}

CostTable read_cost_table(const std::filesystem::path& path) {
  const json file = read_json_object(path, "cost table", kHelp);
  if (file.value("version", json()) != kVersion) {
    throw UserError(fmt::format("{} is no cost table of version {}", path.string(), kVersion), kHelp);
  }
  try {
    return parse(file);
  } catch (const std::exception& error) {
    throw UserError(fmt::format("the cost table {} is damaged: {}", path.string(), error.what()), kHelp);
  }
}

void write_cost_table(const std::filesystem::path& path, const CostTable& table) {
  json operations = json::object();
  for (const auto& [signature, timings] : table.operations) {
    for (const auto& [samples, seconds] : timings) {
      operations[signature].push_back({{"rows", samples},
                                       {"forward", seconds.forward},
                                       {"backward", seconds.backward},
                                       {"weight", seconds.weight}});
    }
  }
  const json file = {{"version", kVersion},
                     {"device", table.device},
                     {"update_seconds_per_byte", table.update_seconds_per_byte},
                     {"operations", operations}};
  write_text_file(path, json_text(file, 1) + "\n");
}

}  // namespace baton
