#include "passes/cost/device.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <ranges>

#include "passes/cost/json_file.h"
#include "runtime/error/user_error.h"

namespace baton {
namespace {

constexpr int kVersion = 1;
/// Keeps every sum and product of the figures finite.
constexpr double kLeastFigure = 1e-15;
constexpr double kMostFigure = 1e21;

}  // namespace

double DeviceDescription::message_seconds(std::int64_t bytes) const {
  return link_seconds + (static_cast<double>(bytes) / link_bytes_per_second);
}

double DeviceDescription::all_reduce_seconds(std::int64_t bytes, int ranks) const {
  return 2.0 * (ranks - 1) / ranks * static_cast<double>(bytes) / link_bytes_per_second;
}

DeviceDescription default_description(const std::string& device) {
  if (device == "cuda") {
    return {.flops_per_second = 19e12,
            .half_rate_side = 64,
            .bytes_per_second = 1.5e12,
            .operation_seconds = 6e-6,
            .link_seconds = 15e-6,
            .link_bytes_per_second = 25e9};
  }
  return {.flops_per_second = 100e9,
          .half_rate_side = 6,
          .bytes_per_second = 25e9,
          .operation_seconds = 2e-6,
          .link_seconds = 5e-6,
          .link_bytes_per_second = 5e9};
}

DeviceDescription read_description(const std::filesystem::path& path, DeviceDescription defaults) {
  const std::map<std::string, double*> fields = {{"flops_per_second", &defaults.flops_per_second},
                                                 {"half_rate_side", &defaults.half_rate_side},
                                                 {"bytes_per_second", &defaults.bytes_per_second},
                                                 {"operation_seconds", &defaults.operation_seconds},
                                                 {"link_seconds", &defaults.link_seconds},
                                                 {"link_bytes_per_second", &defaults.link_bytes_per_second}};
  const std::string help = fmt::format("write a JSON object with positive numbers for any of {}",
                                       fmt::join(std::views::keys(fields), ", "));
  const nlohmann::json file = read_json_object(path, "device description", help);
  for (const auto& [key, value] : file.items()) {
    if (key == "version") {
      if (value == kVersion) continue;
      throw UserError(fmt::format("{} has the version {}, but this Baton reads version {}", path.string(),
                                  json_text(value), kVersion),
                      help);
    }
    const auto field = fields.find(key);
    if (field == fields.end())
      throw UserError(fmt::format("{} has the unknown key '{}'", path.string(), key), help);
    if (!value.is_number() || value < kLeastFigure || value > kMostFigure) {
      throw UserError(fmt::format("'{}' in {} is {}, but must be a number from {} to {}", key, path.string(),
                                  json_text(value), kLeastFigure, kMostFigure),
                      help);
    }
    *field->second = value;
  }
  return defaults;
}

}  // namespace baton
