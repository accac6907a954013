#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Amounts as people write and read them.
namespace baton {

/// Such as `2GiB`, `1.5 GB` or `4096`.
std::optional<std::int64_t> parse_bytes(std::string_view text);

/// Such as `84.2 MiB`. It rounds up, so the figure is enough as a budget.
std::string bytes_text(std::int64_t bytes);

/// Such as `1.25 ms`.
std::string seconds_text(double seconds);

/// Such as `10.5 M`.
std::string count_text(std::int64_t count);

/// Such as `1 stage` or `2 micro-batches`.
std::string counted(std::int64_t count, std::string_view noun);

}  // namespace baton
