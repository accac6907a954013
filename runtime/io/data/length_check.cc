#include "runtime/io/data/length_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <ranges>

#include "runtime/io/data/batches.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

void check_padding(const Dataset& data, const Input& input) {
  const std::optional<double> padding = padding_of(data.options(), input);
  if (!padding) return;
  const auto refuse = [&](const std::string& why) {
    throw UserError(fmt::format("'{}' cannot be padded with {}, since {}", input.name, *padding, why),
                    fmt::format("pass another --pad {}=VALUE", input.name));
  };
  const at::Tensor held = at::scalar_tensor(*padding, at::kDouble).to(to_torch(input.type.dtype));
  if (!is_floating(input.type.dtype) && held.item<double>() != *padding)
    refuse(fmt::format("its type is {}", name_of(input.type.dtype)));
  for (const IndexLimit& limit : input.limits) {
    if (limit.ignored && limit.ignored == input.padding && padding != input.padding)
      refuse(fmt::format("that would count as a label; the loss ignores only {}", *limit.ignored));
    if ((*padding < 0 || *padding >= static_cast<double>(limit.count)) &&
        limit.ignored != std::llround(*padding))
      refuse(fmt::format("the model has {} {}", limit.count, limit.what));
  }
}

class SampleCheck {
 public:
  SampleCheck(const Dataset& data, std::int64_t sample) : data_(data), sample_(sample) {}

  void check(const Input& input, IndexSpan room) {
    const std::vector<std::int64_t> sizes = data_.sizes_of(input.name, sample_);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      const Size size = input.type.shape[axis + 1];
      if (sizes[axis] > room[axis] && !data_.options().truncate) {
        throw UserError(fmt::format("{}, but there is room for {}", describe(input, sizes[axis]), room[axis]),
                        size.is_fixed()
                            ? "pass --truncate to cut it, or export and compile the model for longer samples"
                            : "pass --truncate to cut it, or compile with a larger --max-length, within the "
                              "range that the model was exported for");
      }
      for (const Factor& length : size.variables()) check_length(input, sizes[axis], size.fixed, length);
    }
  }

 private:
  std::string describe(const Input& input, std::int64_t size) const {
    return describe_length(data_, input, sample_, size);
  }

  void check_length(const Input& input, std::int64_t size, std::int64_t offset, const Factor& length) {
    const auto& [other, its_size, its_length] =
        seen_.try_emplace(length.number, &input, size, size - offset).first->second;
    if (its_length == size - offset) return;
    throw UserError(fmt::format("{} and of {} in '{}', where the model needs {}", describe(input, size),
                                its_size, other->name, its_length + offset),
                    "make these lists equally long; a label that should not count is the loss's "
                    "ignore_index, usually -100");
  }

  const Dataset& data_;
  std::int64_t sample_;
  /// By the number of a length: the first input that has it, its size there, and the length that follows.
  std::map<int, std::tuple<const Input*, std::int64_t, std::int64_t>> seen_;
};

}  // namespace

bool differs_along(const Dataset& data, const std::string& array, std::size_t axis) {
  const std::int64_t first = data.sizes_of(array, 0)[axis];
  return data.is_ragged(array) &&
         std::ranges::any_of(std::views::iota(std::int64_t{1}, data.samples()), [&](std::int64_t sample) {
           return data.sizes_of(array, sample)[axis] != first;
         });
}

bool takes_other_lengths(const Dataset& data, const Input& input) {
  const std::vector<Size>& shape = data.types().at(input.name).shape;
  if (shape.size() != input.type.shape.size()) return false;
  if (!input.type.has_variables() && !padding_of(data.options(), input)) return false;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] == input.type.shape[axis] || !input.type.shape[axis].is_fixed()) continue;
    // Features that are too few must not pass for a short sample.
    if (shape.size() > 2 && !differs_along(data, input.name, axis - 1) &&
        data.options().max_length != input.type.shape[axis].fixed)
      return false;
  }
  return true;
}

void check_lengths(const Dataset& data, const std::vector<Input>& inputs) {
  for (const std::string& given : data.options().pad) {
    padding_of(data.options(), {});
    if (data.types().contains(given.substr(0, given.rfind('=')))) continue;
    throw UserError(fmt::format("--pad {} names no array of {}", given, data.path().string()),
                    fmt::format("name one of {}", fmt::join(std::views::keys(data.types()), ", ")));
  }
  std::vector<std::pair<const Input*, std::vector<std::int64_t>>> rooms;
  bool is_ragged = false;
  for (const Input& input : inputs) {
    if (!takes_other_lengths(data, input)) continue;
    check_padding(data, input);
    rooms.emplace_back(&input, room_for_a_sample(data, input));
    is_ragged = is_ragged || data.is_ragged(input.name);
  }
  for (std::int64_t sample = 0; sample < (is_ragged ? data.samples() : 1); ++sample) {
    SampleCheck check(data, sample);
    for (const auto& [input, room] : rooms) check.check(*input, room);
  }
}

}  // namespace baton
