#include "runtime/io/data/dataset.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <numeric>
#include <ranges>

#include "runtime/base/error/user_error.h"
#include "runtime/io/data/ones.h"
#include "runtime/io/data/transforms.h"

namespace baton {

Dataset::Dataset(const std::filesystem::path& path, const DataOptions& options)
    : Dataset(path.string(), open_source(path, options), options) {}

Dataset::Dataset(const std::string& name, Source source, DataOptions options)
    : path_(name), options_(std::move(options)), source_(std::move(source)) {
  count_samples();
  for (const auto& [key, array] : source_.arrays) types_[key] = array->type();
  find_images();
  // So that two bindings can exchange their arrays.
  const auto arrays = source_.arrays;
  const auto types = types_;
  for (const std::string& binding : options_.bind) {
    const std::string input = binding.substr(0, binding.find('='));
    if (const std::string call = input + "=ones_like("; binding.starts_with(call) && binding.ends_with(')')) {
      const std::string like =
          array_named_by(input + "=" + binding.substr(call.size(), binding.size() - call.size() - 1));
      // A mask of the data's own knows better.
      types_[input] =
          source_.arrays.try_emplace(input, ones_like(source_.arrays.at(like))).first->second->type();
      continue;
    }
    const std::string array = array_named_by(binding);
    source_.arrays[input] = (arrays.contains(array) ? arrays : source_.arrays).at(array);
    types_[input] = (types.contains(array) ? types : types_).at(array);
  }
}

void Dataset::count_samples() {
  if (source_.arrays.size() == source_.arrays.count("target") && !source_.unusable.empty())
    refuse_if_unusable(source_.unusable.begin()->first);
  if (source_.arrays.empty()) {
    throw UserError(fmt::format("{} holds no arrays", path_.string()),
                    "save one array for each of the model's inputs, under that input's name");
  }
  for (const auto& [name, array] : source_.arrays) {
    samples_ = array->samples();
    if (samples_ == 0 || array->type().elements(1) == 0) {
      throw UserError(fmt::format("'{}' in {} has no samples, or empty ones", name, path_.string()),
                      kOneSampleEach);
    }
  }
}

void Dataset::refuse_if_unusable(const std::string& name) const {
  if (!types_.contains(name) && source_.unusable.contains(name)) throw UserError(source_.unusable.at(name));
  if (!types_.contains(name) && name.ends_with("input_ids") && source_.untokenized)
    throw UserError(*source_.untokenized);
}

void Dataset::find_images() {
  const bool moves_pixels = options_.moves_pixels();
  const auto axes = [](const auto& entry) { return entry.first == "target" ? 0 : entry.second.shape.size(); };
  auto& [name, type] = *std::ranges::max_element(types_, {}, axes);
  if (!moves_pixels && options_.normalize.empty() && !source_.arrays.at(name)->holds_pixels()) return;
  for (const auto& other : types_) {
    if (other.first == name ||
        (axes(other) < type.shape.size() && (!moves_pixels || other.second.shape.size() < 3)))
      continue;
    throw UserError(
        fmt::format("both '{}' and '{}' in {} may be images, and Baton would change only one", name,
                    other.first, path_.string()),
        "prepare them beforehand, and leave out --resize, --normalize and the random crops and flips");
  }
  if (is_ragged(name)) {
    throw UserError(
        fmt::format("the samples of '{}' in {} differ in size, so they cannot be changed as images", name,
                    path_.string()),
        "leave out --resize, --normalize and the random crops and flips");
  }
  type = transformed_type(name, type, options_);
  images_ = source_.arrays.at(name).get();
}

std::string Dataset::array_named_by(const std::string& binding) const {
  const std::size_t equals = binding.find('=');
  std::string array = equals == std::string::npos ? "" : binding.substr(equals + 1);
  refuse_if_unusable(array);
  if (!types_.contains(array)) {
    throw UserError(fmt::format("--bind {} names no array of {}, which has {}", binding, path_.string(),
                                fmt::join(std::views::keys(types_), ", ")),
                    "pass --bind INPUT=ARRAY with the model's input first");
  }
  return array;
}

at::Tensor Dataset::gather(const std::string& name, IndexSpan samples,
                           std::optional<std::uint64_t> seed) const {
  const Array& array = *source_.arrays.at(name);
  if (&array != images_) return array.gather(samples);
  if (!seed || !options_.random_resized_crop)
    return transformed(array.gather(samples), samples, options_, seed);
  const auto crop = [&](const at::Tensor& image, std::int64_t sample) {
    return randomly_cropped(image, sample, options_, seed.value());
  };
  return transformed(array.gather_changed(samples, crop), samples, options_, seed);
}

at::Tensor Dataset::range(const std::string& name, std::int64_t first, std::int64_t count) const {
  std::vector<std::int64_t> samples(std::min(count, samples_ - first));
  std::iota(samples.begin(), samples.end(), first);
  return gather(name, samples);
}

std::vector<std::int64_t> Dataset::sizes_of(const std::string& name, std::int64_t sample) const {
  if (is_ragged(name)) return source_.arrays.at(name)->sizes_of(sample);
  const std::vector<std::int64_t> sizes = types_.at(name).sizes(1);
  return {sizes.begin() + 1, sizes.end()};
}

bool Dataset::is_slow(const std::string& name) const {
  const Array& array = *source_.arrays.at(name);
  return array.is_slow() || (&array == images_ && options_.moves_pixels());
}

}  // namespace baton
