#include "runtime/program/size.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

namespace baton {
namespace {

using Factors = std::vector<Factor>;

/// The highest degree first. Multiplying keeps this order, which long division needs.
struct ByDegree {
  bool operator()(const Factors& left, const Factors& right) const {
    return left.size() != right.size() ? left.size() > right.size() : left > right;
  }
};

/// With its leading term first.
std::vector<SizeTerm> all_terms(Size size) {
  std::vector<SizeTerm> terms = size.terms != nullptr ? *size.terms : std::vector<SizeTerm>();
  if (size.per_sample != 0) terms.push_back({{Factor()}, size.per_sample});
  if (size.fixed != 0) terms.push_back({{}, size.fixed});
  return terms;
}

const std::vector<SizeTerm>* interned(std::vector<SizeTerm> terms) {
  static std::mutex mutex;
  static auto& pool = *new std::set<std::vector<SizeTerm>>;
  const std::scoped_lock lock(mutex);
  return &*pool.insert(std::move(terms)).first;
}

std::string to_string(const Factor& factor) {
  if (factor.kind == Factor::Kind::samples) return "n";
  if (factor.kind == Factor::Kind::positive_part) return fmt::format("max0({})", to_string(factor.base));
  if (factor.kind == Factor::Kind::quotient)
    return fmt::format("div({},{})", to_string(factor.base), factor.divisor);
  return fmt::format("{}{}<{}>", factor.kind == Factor::Kind::length ? 'l' : 't', factor.number,
                     to_string(factor.base));
}

}  // namespace

Extent Extent::usual(std::int64_t samples) {
  Extent extent(samples);
  extent.is_usual = true;
  return extent;
}

std::int64_t Factor::at(const Extent& extent) const {
  if (kind == Kind::samples) return extent.samples;
  if (kind == Kind::positive_part) return std::max<std::int64_t>(base.at(extent), 0);
  if (kind != Kind::quotient && number < std::ssize(extent.variables)) return extent.variables[number];
  const std::int64_t most = base.at(extent);
  if (kind == Kind::quotient) return (most / divisor) - (most % divisor < 0 ? 1 : 0);
  if (!extent.is_usual) return most;
  const double once = shared > 0 ? shared * static_cast<double>(base.at(Extent::usual(1))) : 0;
  return std::min<std::int64_t>(most, std::llround(std::ceil((usual * static_cast<double>(most)) + once)));
}

Size Size::of(const Factor& factor) { return sum_of({{.factors = {factor}}}); }

Size Size::sum_of(const std::vector<SizeTerm>& terms) {
  std::map<Factors, std::int64_t, ByDegree> sums;
  for (SizeTerm term : terms) {
    std::ranges::sort(term.factors, std::less());
    sums[term.factors] += term.coefficient;
  }
  Size size;
  std::vector<SizeTerm> others;
  for (const auto& [factors, coefficient] : sums) {
    if (factors.empty()) {
      size.fixed = coefficient;
    } else if (factors == Factors(1)) {
      size.per_sample = coefficient;
    } else if (coefficient != 0) {
      others.push_back({factors, coefficient});
    }
  }
  if (!others.empty()) size.terms = interned(std::move(others));
  return size;
}

std::int64_t Size::at(const Extent& extent) const {
  std::int64_t sum = (per_sample * extent.samples) + fixed;
  if (terms == nullptr) return sum;
  for (const SizeTerm& term : *terms) {
    std::int64_t product = term.coefficient;
    for (const Factor& factor : term.factors) product *= factor.at(extent);
    sum += product;
  }
  return sum;
}

bool Size::has_samples() const {
  const auto has = [](const SizeTerm& term) {
    return std::ranges::any_of(term.factors, [](const Factor& factor) {
      return factor.kind == Factor::Kind::samples || factor.base.has_samples();
    });
  };
  return per_sample != 0 || (terms != nullptr && std::ranges::any_of(*terms, has));
}

Size Size::with_samples(std::int64_t samples) const {
  if (terms == nullptr) return {.fixed = at(samples)};
  std::vector<SizeTerm> all = all_terms(*this);
  for (SizeTerm& term : all) {
    for (std::size_t count = std::erase(term.factors, Factor()); count > 0; --count)
      term.coefficient *= samples;
  }
  return sum_of(all);
}

std::vector<Factor> Size::variables() const {
  Factors found;
  if (terms == nullptr) return found;
  for (const SizeTerm& term : *terms) {
    for (const Factor& factor : term.factors) {
      if (factor.kind == Factor::Kind::length || factor.kind == Factor::Kind::count) found.push_back(factor);
      std::ranges::copy(factor.base.variables(), std::back_inserter(found));
    }
  }
  return found;
}

std::partial_ordering Size::operator<=>(const Size& other) const {
  if (terms == other.terms) return std::tie(per_sample, fixed) <=> std::tie(other.per_sample, other.fixed);
  if (terms == nullptr || other.terms == nullptr) return (terms != nullptr) <=> (other.terms != nullptr);
  return *terms <=> *other.terms;
}

Size operator+(Size left, Size right) {
  if (left.terms == nullptr || right.terms == nullptr)
    return {left.per_sample + right.per_sample, left.fixed + right.fixed,
            left.terms != nullptr ? left.terms : right.terms};
  std::vector<SizeTerm> terms = all_terms(left);
  std::ranges::copy(all_terms(right), std::back_inserter(terms));
  return Size::sum_of(terms);
}

Size operator*(Size left, Size right) {
  if (left.is_fixed() && right.terms == nullptr)
    return {left.fixed * right.per_sample, left.fixed * right.fixed};
  if (right.is_fixed() && left.terms == nullptr) return right * left;
  std::vector<SizeTerm> terms;
  for (const SizeTerm& one : all_terms(left)) {
    for (SizeTerm other : all_terms(right)) {
      other.coefficient *= one.coefficient;
      std::ranges::copy(one.factors, std::back_inserter(other.factors));
      terms.push_back(std::move(other));
    }
  }
  return Size::sum_of(terms);
}

Size product_of(std::span<const Size> sizes) {
  Size product = kOne;
  for (const Size size : sizes) product = product * size;
  return product;
}

Size larger_of(Size left, Size right) {
  const Size excess = left - right;
  if (excess.is_fixed()) return excess.fixed > 0 ? left : right;
  // One form for both orders.
  if (all_terms(excess).front().coefficient < 0) return larger_of(right, left);
  return right + Size::of({.kind = Factor::Kind::positive_part, .base = excess});
}

Size smaller_of(Size left, Size right) { return left + right - larger_of(left, right); }

std::optional<Size> divided(Size dividend, Size divisor) {
  if (divisor == Size()) return std::nullopt;
  const SizeTerm lead = all_terms(divisor).front();
  Size quotient;
  while (dividend != Size()) {
    const SizeTerm top = all_terms(dividend).front();
    if (top.coefficient % lead.coefficient != 0 ||
        !std::ranges::includes(top.factors, lead.factors, std::less()))
      return std::nullopt;
    SizeTerm next{.coefficient = top.coefficient / lead.coefficient};
    std::ranges::set_difference(top.factors, lead.factors, std::back_inserter(next.factors), std::less());
    const Size step = Size::sum_of({next});
    quotient = quotient + step;
    dividend = dividend - (step * divisor);
  }
  return quotient;
}

std::string to_string(Size size) {
  std::string text;
  for (const auto& [factors, coefficient] : all_terms(size)) {
    if (!text.empty() && coefficient > 0) text += '+';
    if (coefficient != 1 || factors.empty()) text += std::to_string(coefficient);
    for (const Factor& factor : factors) text += (&factor == factors.data() ? "" : "*") + to_string(factor);
  }
  return text.empty() ? "0" : text;
}

}  // namespace baton
