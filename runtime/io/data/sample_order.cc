#include "runtime/io/data/sample_order.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

namespace baton {

namespace {

void shuffle(std::vector<std::int64_t>& samples, std::uint64_t seed) {
  // The standard fixes this generator's output, but not that of std::shuffle or of the distributions.
  std::mt19937_64 generator(seed);
  for (std::size_t left = samples.size(); left > 1; --left)
    std::swap(samples[left - 1], samples[generator() % left]);
}

/// All samples, with those that are held out at the end. `samples` lends its memory.
std::vector<std::int64_t> split_samples(const SampleOrder::Settings& settings,
                                        std::vector<std::int64_t> samples = {}) {
  samples.resize(settings.samples + settings.held_out);
  std::iota(samples.begin(), samples.end(), 0);
  if (settings.held_out > 0 && settings.shuffle) shuffle(samples, settings.seed);
  return samples;
}

}  // namespace

std::uint64_t SampleOrder::seed_of(std::int64_t epoch) const {
  constexpr std::uint64_t kOddSpread = 0x9E3779B97F4A7C15;
  return settings_.seed + (static_cast<std::uint64_t>(epoch) * kOddSpread);
}

std::span<const std::int64_t> SampleOrder::samples_of(std::int64_t step) {
  if (epoch_of(step) != epoch_) {
    epoch_ = epoch_of(step);
    order_ = split_samples(settings_, std::move(order_));
    order_.resize(settings_.samples);
    if (settings_.shuffle) shuffle(order_, seed_of(epoch_));
  }
  return std::span(order_).subspan(first_of(step), count_of(step));
}

std::vector<std::int64_t> SampleOrder::held_out_samples() const {
  const std::vector<std::int64_t> all = split_samples(settings_);
  std::vector<std::int64_t> samples(all.begin() + settings_.samples, all.end());
  std::ranges::sort(samples);
  return samples;
}

}  // namespace baton
