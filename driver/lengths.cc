#include "driver/lengths.h"

#include <fmt/format.h>

#include <random>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

constexpr std::int64_t kLongestSample = 1 << 28;

/// An axis of an array, after that of the samples.
struct Axis {
  std::string array;
  std::size_t index = 0;
  OpenAxis declared;
  /// Of each sample of all the data.
  std::vector<std::int32_t> sizes;
};

std::vector<std::int32_t> sizes_along(const LengthRequest& request, const std::string& array,
                                      std::size_t index) {
  std::vector<std::int32_t> sizes;
  const std::size_t rank = request.data.front()->types().at(array).shape.size();
  for (const Dataset* data : request.data) {
    // `check_data` explains what is wrong with it.
    if (!data->types().contains(array) || data->types().at(array).shape.size() != rank) continue;
    if (!data->is_ragged(array))
      sizes.insert(sizes.end(), data->samples(), data->sizes_of(array, 0)[index - 1]);
    for (std::int64_t sample = 0; data->is_ragged(array) && sample < data->samples(); ++sample)
      sizes.push_back(static_cast<std::int32_t>(data->sizes_of(array, sample)[index - 1]));
  }
  return sizes;
}

/// By how much `axis` is longer than `other`, if they have one length.
std::optional<std::int64_t> offset_between(const Axis& axis, const Axis& other, Ties ties) {
  if (!axis.declared.symbol.empty() && axis.declared.symbol == other.declared.symbol) return 0;
  if (axis.sizes.size() != other.sizes.size()) return std::nullopt;
  const std::int64_t offset = axis.sizes[0] - other.sizes[0];
  std::size_t alike = 0;
  std::size_t equal = 0;
  for (const auto [one, another] : llvm::zip(axis.sizes, other.sizes)) {
    alike += one - another == offset ? 1 : 0;
    equal += one == another ? 1 : 0;
  }
  // Samples of one size say nothing of two sizes that differ.
  if (alike == axis.sizes.size() && (offset == 0 || !llvm::all_equal(axis.sizes))) return offset;
  return ties == Ties::likely && 2 * equal >= axis.sizes.size() ? std::optional(0) : std::nullopt;
}

/// Axes with what each is longer than the first.
using Family = std::vector<std::pair<const Axis*, std::int64_t>>;

std::vector<Family> families_of(const std::vector<Axis>& axes, Ties ties) {
  std::vector<Family> families;
  for (const Axis& axis : axes) {
    const auto joins = [&](Family& family) {
      for (const auto [member, its_offset] : Family(family)) {
        const std::optional<std::int64_t> offset = offset_between(axis, *member, ties);
        if (!offset) continue;
        family.emplace_back(&axis, its_offset + *offset);
        return true;
      }
      return false;
    };
    if (std::ranges::none_of(families, joins)) families.push_back({{&axis, 0}});
  }
  return families;
}

/// The length is that of the family's longest member.
Factor length_of(Family& family, int number, const LengthRequest& request, std::int64_t batch_size) {
  const Dataset& data = *request.data.front();
  const auto [leader, lead] = std::ranges::max(family, {}, &Family::value_type::second);
  std::optional<std::int64_t> asked = data.options().max_length;
  for (const Axis* axis : std::views::keys(family)) {
    if (request.slots.contains(axis->array)) asked = request.slots.at(axis->array);
  }
  Factor length{.kind = Factor::Kind::length,
                .number = number,
                .base = {.fixed = asked.value_or(std::ranges::max(leader->sizes))}};
  for (auto& [axis, offset] : family) {
    offset -= lead;
    length.least = std::max(length.least, axis->declared.least - offset);
    const std::int64_t most = axis->declared.most.value_or(kLongestSample) - offset;
    if (asked > most) {
      throw UserError(
          fmt::format("--max-length is {}, but the model file takes a length of at most {} in '{}'", *asked,
                      most, axis->array),
          "pass a smaller one, or export the model for a wider range");
    }
    length.base.fixed = std::min(length.base.fixed, most);
  }
  length.base.fixed = std::max(length.base.fixed, length.least);
  const std::vector<std::vector<std::int64_t>> batches = pick_batches(data.samples(), batch_size);
  double sum = 0;
  for (const std::vector<std::int64_t>& samples : batches)
    sum += leader->sizes[std::ranges::max(samples, {},
                                          [&](std::int64_t sample) { return leader->sizes[sample]; })];
  length.usual = std::min(1.0, sum / static_cast<double>(std::ssize(batches) * length.base.fixed));
  return length;
}

}  // namespace

bool is_ragged(const LengthRequest& request, const std::string& array) {
  return std::ranges::any_of(request.data, [&](const Dataset* data) {
    return data->types().contains(array) && data->is_ragged(array);
  });
}

std::vector<std::vector<std::int64_t>> pick_batches(std::int64_t samples, std::int64_t batch_size) {
  constexpr std::int64_t kBatches = 16;
  constexpr std::int64_t kMostSamples = 256;
  const std::int64_t size = std::min({batch_size, samples, kMostSamples});
  std::mt19937_64 generator(samples);
  std::vector<std::vector<std::int64_t>> batches(std::min(kBatches, kMostSamples / size));
  for (std::vector<std::int64_t>& batch : batches) {
    while (std::ssize(batch) < size) {
      // A sample drawn twice would pass for a shared prefix.
      const auto sample = static_cast<std::int64_t>(generator() % samples);
      if (!llvm::is_contained(batch, sample)) batch.push_back(sample);
    }
  }
  return batches;
}

void choose_lengths(const Model& model, const LengthRequest& request, TraceRequest& trace) {
  const Dataset& data = *request.data.front();
  const bool asked = data.options().max_length || !request.slots.empty();
  trace.arrays = data.types();
  std::map<std::string, const ModelInput*> taken;
  for (const auto& [array, input] : llvm::zip(bind_inputs(model, trace), model.inputs()))
    taken[array] = &input;
  if (trace.loss) taken.emplace("target", nullptr);
  std::vector<Axis> axes;
  std::map<std::vector<std::int32_t>, Size> fixed_sizes;
  for (auto& [array, type] : trace.arrays) {
    if (!taken.contains(array)) continue;
    const ModelInput* input = taken.at(array);
    const bool is_declared = input != nullptr && input->sizes && input->sizes->size() == type.shape.size();
    for (std::size_t index = 1; index < type.shape.size(); ++index) {
      const bool is_open = is_declared && input->sizes->at(index) < 0;
      if (!is_ragged(request, array) && !is_open && (input != nullptr || axes.empty())) continue;
      Axis axis{array, index,
                is_open && input->open_axes.contains(index) ? input->open_axes.at(index) : OpenAxis(),
                sizes_along(request, array, index)};
      // Other features in the validation data are a mistake, and no length.
      const auto own = std::span(axis.sizes).first(data.samples());
      if (type.shape.size() > 2 && !is_open && llvm::all_equal(own)) continue;
      if (is_declared && !is_open) {
        if (!llvm::all_equal(axis.sizes))
          type.shape[index] = fixed_sizes[axis.sizes] = {.fixed = input->sizes->at(index)};
      } else if (!llvm::all_equal(axis.sizes) || (asked && (is_open || (input == nullptr && !axes.empty() &&
                                                                        axis.sizes == axes.front().sizes)))) {
        axes.push_back(std::move(axis));
      }
    }
  }
  // Labels go with their tokens, also where the file fixes only those.
  std::erase_if(axes, [&](const Axis& axis) {
    if (fixed_sizes.contains(axis.sizes))
      trace.arrays.at(axis.array).shape[axis.index] = fixed_sizes.at(axis.sizes);
    return fixed_sizes.contains(axis.sizes);
  });
  int number = 0;
  for (Family& family : families_of(axes, request.ties)) {
    const Factor length = length_of(family, number++, request, trace.batch_size);
    for (const auto [axis, offset] : family)
      trace.arrays.at(axis->array).shape[axis->index] =
          (request.fixed ? length.base : Size::of(length)) + offset;
  }
  std::erase_if(trace.arrays, [&](const auto& entry) { return !taken.contains(entry.first); });
}

}  // namespace baton
