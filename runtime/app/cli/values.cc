#include "runtime/app/cli/values.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <regex>

#include "runtime/base/names/numbers.h"

namespace baton {
namespace {

constexpr std::size_t kLongestNumber = 400;

/// Python and TOML allow 10_000.
std::string digits_of(const std::string& text) {
  static const std::regex spacer(R"((\d)[_'](?=\d))");
  return text.size() > kLongestNumber ? "" : std::regex_replace(CLI::detail::trim_copy(text), spacer, "$1");
}

std::optional<std::string> in_decimal(const std::string& digits) {
  constexpr double kLargestExact = 9e15;
  if (const auto number = parse_number<std::int64_t>(digits)) return std::to_string(*number);
  if (const auto number = parse_number<std::uint64_t>(digits)) return std::to_string(*number);
  // These say their base, and CLI11 reads them rightly.
  if (digits.starts_with("0x") || digits.starts_with("0o") || digits.starts_with("0b")) return digits;
  // 1e3 is a thousand, but 1.000 may be that or one.
  const double real =
      digits.find_first_of("eE") == std::string::npos ? NAN : parse_number<double>(digits).value_or(NAN);
  if (real != std::trunc(real) || std::abs(real) > kLargestExact) return std::nullopt;
  return std::to_string(std::llround(real));
}

}  // namespace

CLI::Validator whole_number() {
  return {[](std::string& text) -> std::string {
            const std::optional<std::string> number = in_decimal(digits_of(text));
            if (!number) return fmt::format("'{}' is no whole number such as 1000", text);
            text = *number;
            return "";
          },
          ""};
}

CLI::Validator real_number() {
  return {[](std::string& text) -> std::string {
            if (std::isnan(parse_number<double>(digits_of(text)).value_or(NAN)))
              return fmt::format("'{}' is no number such as 0.001 or 1e-3, with a point and no comma", text);
            text = digits_of(text);
            return "";
          },
          ""};
}

CLI::Validator typed_path() {
  return {[](std::string& text) {
            const char* home = std::getenv("HOME");
            if (text.starts_with("~/") && home != nullptr) text.replace(0, 1, home);
            return std::string();
          },
          ""};
}

}  // namespace baton
