#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace baton {

/// What the unknowns of a size stand for in one call.
struct Extent {
  /// A variable that is not given is at its most, which is what memory is planned for.
  Extent(std::int64_t count = 0, std::span<const std::int64_t> values = {})
      : samples(count), variables(values) {}
  /// With each variable at what the data usually has, which is what time is planned for.
  static Extent usual(std::int64_t samples);

  std::int64_t samples;
  std::span<const std::int64_t> variables;
  bool is_usual = false;
};

struct Factor;
struct SizeTerm;

/// A polynomial in the number of samples at hand, which is written `n`, and in variables such as their
/// length. It is as cheap to copy and to compare as a few numbers.
struct Size {
  std::int64_t per_sample = 0;
  std::int64_t fixed = 0;
  /// All other terms, or null. Equal lists have one address, and last as long as the process.
  const std::vector<SizeTerm>* terms = nullptr;

  static Size of(const Factor& factor);
  /// The terms may be in any order and form.
  static Size sum_of(const std::vector<SizeTerm>& terms);

  std::int64_t at(const Extent& extent) const;
  bool is_fixed() const { return per_sample == 0 && terms == nullptr; }
  /// Whether it differs between a micro-batch and its batch.
  bool has_samples() const;
  /// With a number in place of `n`.
  Size with_samples(std::int64_t samples) const;
  /// The lengths and counts that it depends on, with repeats.
  std::vector<Factor> variables() const;

  bool operator==(const Size&) const = default;
  std::partial_ordering operator<=>(const Size& other) const;
};

inline constexpr Size kSampleCount{.per_sample = 1};
inline constexpr Size kOne{.fixed = 1};

struct Factor {
  enum class Kind : std::uint8_t {
    samples,
    /// What the samples of a batch are padded to, along some axis.
    length,
    /// How many tokens of a micro-batch a live set has.
    count,
    /// `base` divided by `divisor`, rounded down.
    quotient,
    /// `base` where that is positive, and else 0.
    positive_part,
  };

  Kind kind = Kind::samples;
  /// Its place in Extent::variables. The lengths come first.
  int number = 0;
  /// The most of a length or a count.
  Size base;
  std::int64_t divisor = 1;
  std::int64_t least = 1;
  /// A share of `base`.
  double usual = 1;
  /// A share of one sample's `base` that comes on top: the prefix that the samples have in common.
  double shared = 0;

  std::int64_t at(const Extent& extent) const;
  auto operator<=>(const Factor&) const = default;
};

struct SizeTerm {
  std::vector<Factor> factors;
  std::int64_t coefficient = 1;

  auto operator<=>(const SizeTerm&) const = default;
};

Size operator+(Size left, Size right);
Size operator*(Size left, Size right);
inline Size operator*(std::int64_t left, Size right) { return Size{.fixed = left} * right; }
inline Size operator+(Size left, std::int64_t right) { return left + Size{.fixed = right}; }
inline Size operator-(Size left, Size right) { return left + (-1 * right); }
Size product_of(std::span<const Size> sizes);
Size smaller_of(Size left, Size right);
Size larger_of(Size left, Size right);
/// Nothing unless the division is exact for all values of the unknowns.
std::optional<Size> divided(Size dividend, Size divisor);

/// Such as `12`, `n`, `16n-1`, `n*l0<512>`, `div(l0<512>+1,2)` or `max0(l0<512>-8)`. A variable is followed
/// by its most.
std::string to_string(Size size);

}  // namespace baton
