#include "runtime/data/dataset.h"

#include <ATen/Dispatch.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>

#include "runtime/data/safetensors.h"
#include "runtime/error/user_error.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

constexpr const char* kOneRowEach = "give every array one row for each example, along its first axis";

TensorType type_of_rows(const at::Tensor& array) {
  TensorType type =
      TensorType::fixed(from_torch(array.scalar_type()).value_or(DType::f32), array.sizes().vec());
  type.shape[0] = {.per_row = 1};
  return type;
}

[[noreturn]] void refuse_index(const Dataset& data, const Input& input, const IndexLimit& limit,
                               std::int64_t element, double value) {
  const std::string place = limit.place.empty() ? "" : "\n  used at " + limit.place;
  const std::string ignored = limit.ignored ? fmt::format(", or {} for one to ignore", *limit.ignored) : "";
  throw UserError(fmt::format("row {} of '{}' holds {}, but the model has {} {}\n  in {}{}",
                              element / input.type.elements(1), input.name, value, limit.count, limit.what,
                              data.path().string(), place),
                  fmt::format("use numbers from 0 to {}{}; rows count from 0", limit.count - 1, ignored));
}

void check_limit(const Dataset& data, const Input& input, const IndexLimit& limit) {
  const at::Tensor& array = data.arrays().at(input.name);
  const auto count = static_cast<double>(limit.count);
  const double ignored = static_cast<double>(limit.ignored.value_or(0));
  // A model may cast its labels, so they can be of any type. Such a cast rounds towards zero.
  const auto allowed = [&](double value) {
    return (value > -1 && value < count) || (limit.ignored && std::trunc(value) == ignored);
  };
  AT_DISPATCH_ALL_TYPES_AND3(at::kBool, at::kHalf, at::kBFloat16, array.scalar_type(), "check_limit", [&] {
    const std::span values(array.const_data_ptr<scalar_t>(), static_cast<std::size_t>(array.numel()));
    const auto found =
        std::ranges::find_if_not(values, allowed, [](scalar_t value) { return static_cast<double>(value); });
    if (found != values.end())
      refuse_index(data, input, limit, found - values.begin(), static_cast<double>(*found));
  });
}

}  // namespace

Dataset::Dataset(const std::filesystem::path& path) : path_(path), arrays_(read_safetensors(path)) {
  if (arrays_.empty()) {
    throw UserError(fmt::format("{} holds no arrays", path.string()),
                    "save one array for each of the model's inputs, under that input's name");
  }
  const auto& [first_name, first] = *arrays_.begin();
  for (const auto& [name, array] : arrays_) {
    if (array.dim() == 0 || array.size(0) == 0) {
      throw UserError(fmt::format("'{}' in {} has no rows", name, path.string()), kOneRowEach);
    }
    if (array.size(0) != first.size(0)) {
      throw UserError(fmt::format("in {}, '{}' has {} rows but '{}' has {}", path.string(), first_name,
                                  first.size(0), name, array.size(0)),
                      kOneRowEach);
    }
  }
  rows_ = first.size(0);
}

void check_data(const Dataset& data, const Program& program) {
  for (const Input& input : program.inputs) {
    const auto found = data.arrays().find(input.name);
    if (found == data.arrays().end()) {
      throw UserError(
          fmt::format("{} has no array '{}'\n  the file has    {}\n  the model needs {}",
                      data.path().string(), input.name, fmt::join(std::views::keys(data.arrays()), ", "),
                      fmt::join(std::views::transform(program.inputs, &Input::name), ", ")),
          fmt::format("save a {} under the name '{}'", to_string(input.type), input.name));
    }
    if (const TensorType type = type_of_rows(found->second); type != input.type) {
      throw UserError(fmt::format("'{}' in {} is {}, but the model was compiled for {}", input.name,
                                  data.path().string(), to_string(type), to_string(input.type)),
                      "convert the array, or compile the model again with this data");
    }
  }
  for (const Input& input : program.inputs) {
    for (const IndexLimit& limit : input.limits) check_limit(data, input, limit);
  }
}

std::uint64_t fingerprint(const Dataset& data, const Program& program) {
  constexpr std::size_t kSampleBytes = 16 << 10;
  constexpr std::size_t kMostSamples = 4096;
  std::uint64_t hash = data.rows();
  for (const Input& input : program.inputs) {
    const at::Tensor& array = data.arrays().at(input.name);
    const auto* bytes = static_cast<const char*>(array.const_data_ptr());
    const std::size_t stride = std::max(kSampleBytes, array.nbytes() / kMostSamples);
    for (std::size_t first = 0; first < array.nbytes(); first += stride) {
      hash = XXH3_64bits_withSeed(bytes + first, std::min(kSampleBytes, array.nbytes() - first), hash);
    }
  }
  return hash;
}

}  // namespace baton
