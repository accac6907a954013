#include "passes/layout/amounts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

namespace baton {
namespace {

constexpr std::string_view kPrefixes = "KMGT";
constexpr double kBinaryStep = 1024;
constexpr double kDecimalStep = 1000;

int decimals_for(double value) {
  if (value < 10) return 2;
  return value < 100 ? 1 : 0;
}

}  // namespace

std::optional<std::int64_t> parse_bytes(std::string_view text) {
  constexpr double kMostBytes = 1e18;
  double bytes = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), bytes, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  std::string unit(end, text.end());
  std::erase(unit, ' ');
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::toupper(letter); });
  if (!unit.empty() && unit != "B") {
    const std::size_t prefix = kPrefixes.find(unit.front());
    const std::string rest = unit.substr(1);
    if (prefix == std::string_view::npos || !(rest.empty() || rest == "B" || rest == "IB"))
      return std::nullopt;
    bytes *= std::pow(rest == "B" ? kDecimalStep : kBinaryStep, static_cast<double>(prefix + 1));
  }
  return bytes >= 1 && bytes <= kMostBytes ? std::optional(static_cast<std::int64_t>(std::ceil(bytes)))
                                           : std::nullopt;
}

std::string bytes_text(std::int64_t bytes) {
  auto value = static_cast<double>(bytes);
  std::size_t steps = 0;
  for (; value >= kBinaryStep && steps < kPrefixes.size(); ++steps) value /= kBinaryStep;
  if (steps == 0) return fmt::format("{} B", bytes);
  const int decimals = decimals_for(value);
  const double scale = std::pow(10, decimals);
  return fmt::format("{:.{}f} {}iB", std::ceil(value * scale) / scale, decimals, kPrefixes[steps - 1]);
}

std::string seconds_text(double seconds) {
  constexpr std::array kUnits = {"s", "ms", "us"};
  std::size_t steps = 0;
  for (; seconds < 1 && steps + 1 < kUnits.size(); ++steps) seconds *= kDecimalStep;
  return fmt::format("{:.{}f} {}", seconds, decimals_for(seconds), kUnits.at(steps));
}

std::string count_text(std::int64_t count) {
  auto value = static_cast<double>(count);
  std::size_t steps = 0;
  for (; value >= kDecimalStep && steps < kPrefixes.size(); ++steps) value /= kDecimalStep;
  return steps == 0 ? std::to_string(count) : fmt::format("{:.1f} {}", value, kPrefixes[steps - 1]);
}

std::string counted(std::int64_t count, std::string_view noun) {
  if (count == 1) return fmt::format("1 {}", noun);
  return fmt::format("{} {}{}", count, noun, noun.ends_with("ch") ? "es" : "s");
}

}  // namespace baton
