#include "runtime/io/data/row_order.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace baton {

namespace {

void shuffle(std::vector<std::int64_t>& rows, std::uint64_t seed) {
  // The standard fixes this generator's output, but not that of std::shuffle or of the distributions.
  std::mt19937_64 generator(seed);
  for (std::size_t left = rows.size(); left > 1; --left) std::swap(rows[left - 1], rows[generator() % left]);
}

/// All rows, with those that are held out at the end. `rows` lends its memory.
std::vector<std::int64_t> split_rows(const RowOrder::Settings& settings,
                                     std::vector<std::int64_t> rows = {}) {
  rows.resize(settings.rows + settings.held_out);
  std::iota(rows.begin(), rows.end(), 0);
  if (settings.held_out > 0 && settings.shuffle) shuffle(rows, settings.seed);
  return rows;
}

}  // namespace

std::uint64_t RowOrder::seed_of(std::int64_t epoch) const {
  constexpr std::uint64_t kOddSpread = 0x9E3779B97F4A7C15;
  return settings_.seed + (static_cast<std::uint64_t>(epoch) * kOddSpread);
}

std::span<const std::int64_t> RowOrder::rows_of(std::int64_t step) {
  if (epoch_of(step) != epoch_) {
    epoch_ = epoch_of(step);
    order_ = split_rows(settings_, std::move(order_));
    order_.resize(settings_.rows);
    if (settings_.shuffle) shuffle(order_, seed_of(epoch_));
  }
  return std::span(order_).subspan(first_of(step), count_of(step));
}

std::vector<std::int64_t> RowOrder::held_out_rows() const {
  const std::vector<std::int64_t> all = split_rows(settings_);
  std::vector<std::int64_t> rows(all.begin() + settings_.rows, all.end());
  std::ranges::sort(rows);
  return rows;
}

}  // namespace baton
