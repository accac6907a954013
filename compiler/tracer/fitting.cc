#include "compiler/tracer/fitting.h"

#include <numeric>

namespace baton::tracing {
namespace {

constexpr std::int64_t kLargestDivisor = 1 << 12;
/// Products of two such numbers and the samples stay in range.
constexpr std::int64_t kLargestFactor = 1 << 24;

Series combined(const Series& left, const Series& right, const auto& operation) {
  Series result(left.size());
  std::ranges::transform(left, right, result.begin(), operation);
  return result;
}

/// The whole numbers a and b for which `series` is a * `basis` + b.
std::optional<std::pair<std::int64_t, std::int64_t>> line_through(const Series& basis, const Series& series) {
  const auto other = std::ranges::find_if(basis, [&](std::int64_t each) { return each != basis[0]; });
  if (other == basis.end()) return std::nullopt;
  const std::int64_t slope = (series[other - basis.begin()] - series[0]) / (*other - basis[0]);
  for (std::size_t index = 0; index < basis.size(); ++index) {
    if (static_cast<__int128>(slope) * (basis[index] - basis[0]) != series[index] - series[0])
      return std::nullopt;
  }
  return std::pair(slope, series[0] - (slope * basis[0]));
}

void add_once(std::vector<Size>& sizes, Size size) {
  if (!llvm::is_contained(sizes, size)) sizes.push_back(size);
}

/// All div(`size` + offset, divisor) that give `series`.
std::vector<Size> quotients_of(Size size, const Series& basis, const Series& series) {
  std::vector<Size> found;
  for (std::int64_t divisor = 2; divisor <= kLargestDivisor; ++divisor) {
    const Series offsets = combined(series, basis, [&](std::int64_t quotient, std::int64_t dividend) {
      return (quotient * divisor) - dividend;
    });
    const auto [lowest, highest] = std::ranges::minmax(offsets);
    for (std::int64_t offset = highest; offset < lowest + divisor && std::ssize(found) < kLargestDivisor;
         ++offset)
      found.push_back(Size::of({.kind = Factor::Kind::quotient, .base = size + offset, .divisor = divisor}));
  }
  return found;
}

}  // namespace

Series Fitter::series_of(Size size) const {
  Series series;
  for (const TracePoint& point : points_) series.push_back(size.at(point.extent()));
  return series;
}

void Fitter::learn(Size size) {
  const auto is_multiple = [&](const auto& known) {
    const std::optional<Size> times = divided(size, known.first);
    return times && times->is_fixed();
  };
  if (!size.is_fixed() && std::ranges::none_of(known_, is_multiple))
    known_.emplace_back(size, series_of(size));
}

std::vector<Size> Fitter::polynomials(const Series& series) const {
  std::vector<Size> found;
  const auto offer = [&](const Series& basis, const auto& size) {
    if (const auto line = line_through(basis, series)) add_once(found, (line->first * size()) + line->second);
  };
  for (const auto& [size, basis] : known_) offer(basis, [&] { return size; });
  if (!found.empty()) return found;
  const Series samples = series_of(kSampleCount);
  for (std::size_t index = 0; index < known_.size(); ++index) {
    const auto& [one, ones] = known_[index];
    for (const auto& [other, others] : std::span(known_).first(index + 1)) {
      offer(combined(ones, others, std::plus()), [&] { return one + other; });
      offer(combined(ones, others, std::minus()), [&] { return one - other; });
      if (std::ranges::max(ones) > kLargestFactor || std::ranges::max(others) > kLargestFactor) continue;
      const Series products = combined(ones, others, std::multiplies());
      offer(products, [&] { return one * other; });
      if (!llvm::all_equal(samples))
        offer(combined(products, samples, std::multiplies()), [&] { return kSampleCount * one * other; });
    }
  }
  return found;
}

std::vector<Size> Fitter::quotients(const Series& series) const {
  for (const std::int64_t sign : {0, 1, -1}) {
    for (const bool is_multiple : {false, true}) {
      std::vector<Size> found;
      for (const auto& [size, basis] : llvm::reverse(known_)) {
        if (size.has_samples()) continue;
        Series rest = combined(series, basis,
                               [&](std::int64_t own, std::int64_t known) { return own - (sign * known); });
        std::int64_t step = is_multiple ? 0 : 1;
        for (const std::int64_t each : rest) step = std::gcd(step, each - rest[0]);
        if (step == 0 || llvm::all_equal(rest)) continue;
        step *= sign > 0 ? -1 : 1;
        const std::int64_t remainder = rest[0] % step;
        for (std::int64_t& each : rest) each = (each - remainder) / step;
        for (const Size quotient : quotients_of(size, basis, rest))
          found.push_back((step * quotient) + (sign * size) + remainder);
      }
      if (!found.empty()) return found;
    }
  }
  return {};
}

std::vector<Size> Fitter::clamps(const Series& series) const {
  std::vector<Size> found;
  const auto offer = [&](Size size) {
    if (series_of(size) == series) add_once(found, size);
  };
  const auto [lowest, highest] = std::ranges::minmax(series);
  for (const auto& [size, basis] : known_) {
    if (size.has_samples()) continue;
    const auto [least, most] = std::ranges::minmax(basis);
    for (const Size clamped : {smaller_of(size + (lowest - least), {.fixed = highest}),
                               larger_of(size + (highest - most), {.fixed = lowest})}) {
      offer(clamped);
    }
    for (const Size other : std::views::keys(known_)) {
      if (other.has_samples()) continue;
      offer(smaller_of(size, other));
      offer(larger_of(size, other));
    }
  }
  return found;
}

}  // namespace baton::tracing
