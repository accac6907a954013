#include "runtime/io/data/batches.h"

#include <fmt/format.h>

#include "runtime/base/names/numbers.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

std::vector<std::int64_t> kept_sizes(const Dataset& data, const Input& input, std::int64_t sample,
                                     IndexSpan room) {
  std::vector<std::int64_t> sizes = data.sizes_of(input.name, sample);
  std::ranges::transform(sizes, room, sizes.begin(), std::ranges::min);
  return sizes;
}

void refuse_short_batch(const Dataset& data, const Input& input, std::int64_t sample, IndexSpan lengths) {
  for (std::size_t axis = 1; axis < input.type.shape.size(); ++axis) {
    const Size size = input.type.shape[axis];
    for (const Factor& length : size.variables()) {
      if (lengths[length.number] >= length.least) continue;
      throw UserError(
          fmt::format("{}, and no sample of its batch has the {} that the model needs",
                      describe_length(data, input, sample, data.sizes_of(input.name, sample)[axis - 1]),
                      length.least + size.fixed),
          "leave out such short samples, or compile with --fixed-length to pad all batches to one length");
    }
  }
}

}  // namespace

std::vector<std::int64_t> room_for_a_sample(const Dataset& data, const Input& input) {
  std::vector<std::int64_t> room;
  for (const Size size : std::span(input.type.shape).subspan(1)) {
    const std::optional<std::int64_t> limit = data.options().max_length;
    room.push_back(limit && !size.is_fixed() ? std::min(size.at(0), *limit + size.fixed) : size.at(0));
  }
  return room;
}

std::optional<double> padding_of(const DataOptions& options, const Input& input) {
  std::optional<double> padding = input.padding;
  for (const std::string& given : options.pad) {
    const std::size_t equals = given.rfind('=');
    const auto value =
        equals == std::string::npos ? std::nullopt : parse_number<double>(given.substr(equals + 1));
    if (!value)
      throw UserError(fmt::format("cannot read --pad '{}'", given),
                      "write ARRAY=NUMBER, such as input_ids=2");
    const std::string name = given.substr(0, equals);
    // Labels that are bound to the tokens keep the value that their loss ignores.
    const bool inherits =
        input.padding.value_or(0) >= 0 && std::ranges::count(options.bind, input.name + "=" + name) > 0;
    if (name == input.name || inherits) padding = value;
  }
  return padding;
}

std::string describe_length(const Dataset& data, const Input& input, std::int64_t sample, std::int64_t size) {
  const std::string place = data.place_of(input.name, sample);
  return fmt::format("{} has a length of {} in '{}'",
                     place.empty() ? fmt::format("row {} of {}", sample, data.path().string()) : place, size,
                     input.name);
}

std::vector<std::int64_t> padded_lengths(const Dataset& data, const std::vector<Input>& inputs,
                                         IndexSpan samples) {
  std::vector<std::int64_t> lengths(lengths_of(inputs).size());
  for (const Input& input : inputs) {
    if (!input.type.has_variables()) continue;
    const std::vector<std::int64_t> room = room_for_a_sample(data, input);
    for (const std::int64_t sample : data.is_ragged(input.name) ? samples : samples.first(1))
      input.make_room(kept_sizes(data, input, sample, room), lengths);
  }
  return lengths;
}

std::vector<std::int64_t> batch_lengths(const Dataset& data, const std::vector<Input>& inputs,
                                        IndexSpan samples) {
  std::vector<std::int64_t> lengths = padded_lengths(data, inputs, samples);
  for (const Input& input : inputs) refuse_short_batch(data, input, samples.front(), lengths);
  return lengths;
}

at::Tensor gather_input(const Dataset& data, const Input& input, IndexSpan samples, IndexSpan lengths,
                        std::optional<std::uint64_t> seed) {
  const c10::ScalarType type = to_torch(input.type.dtype);
  const std::vector<std::int64_t> sizes = input.type.sizes({std::ssize(samples), lengths});
  const at::Tensor given = corner_of(data.gather(input.name, samples, seed), sizes);
  const bool is_ragged = data.is_ragged(input.name);
  if (!is_ragged && given.sizes().equals(sizes)) return given.to(type).contiguous();
  const at::Tensor batch = at::full(sizes, padding_of(data.options(), input).value_or(0), type);
  for (std::int64_t place = 0; place < std::ssize(samples); ++place) {
    const std::vector<std::int64_t> own = data.sizes_of(input.name, samples[place]);
    corner_of(batch[place], own).copy_(corner_of(given[place], own));
  }
  return batch;
}

std::optional<std::int64_t> count_tokens(const Dataset& data, const std::vector<Input>& inputs,
                                         IndexSpan samples) {
  std::optional<std::int64_t> most;
  for (const Input& input : inputs) {
    if (!input.holds_tokens() || !data.is_ragged(input.name)) continue;
    const std::vector<std::int64_t> room = room_for_a_sample(data, input);
    std::int64_t tokens = 0;
    for (const std::int64_t sample : samples)
      tokens += c10::multiply_integers(kept_sizes(data, input, sample, room));
    most = std::max(most.value_or(0), tokens);
  }
  return most;
}

}  // namespace baton
