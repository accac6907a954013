#include "runtime/io/data/data_check.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <ranges>

#include "runtime/base/error/user_error.h"
#include "runtime/io/data/length_check.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

struct Offender {
  std::int64_t sample = 0;
  double value = 0;
};

/// The first element that `offends` marks. The array is read piece by piece, since it may exceed the memory.
std::optional<Offender> find_offender(const Dataset& data, const Input& input,
                                      const std::function<at::Tensor(const at::Tensor&)>& offends) {
  constexpr std::int64_t kElementsAtOnce = 1 << 14;
  const std::int64_t count = 1 + (kElementsAtOnce / data.types().at(input.name).elements(1));
  for (std::int64_t first = 0; first < data.samples(); first += count) {
    const at::Tensor samples = data.range(input.name, first, count);
    const at::Tensor values = samples.flatten();
    const at::Tensor marks = offends(values);
    if (!marks.any().item<bool>()) continue;
    const auto place = marks.nonzero()[0].item<std::int64_t>();
    return Offender{first + (place / samples[0].numel()), at::real(values)[place].item<double>()};
  }
  return std::nullopt;
}

bool always_fits(c10::ScalarType from, c10::ScalarType to) {
  const bool into_float = c10::isIntegralType(from, false) && !c10::isIntegralType(to, false);
  return c10::promoteTypes(from, to) == to && (!into_float || c10::elementSize(from) < c10::elementSize(to));
}

void check_conversion(const Dataset& data, const Input& input) {
  const TensorType& type = data.types().at(input.name);
  const c10::ScalarType wanted = to_torch(input.type.dtype);
  const bool rounds = is_floating(type.dtype) && is_floating(input.type.dtype);
  if (always_fits(to_torch(type.dtype), wanted) || (rounds && data.options().allow_rounding)) return;
  const auto offender = find_offender(data, input, [&](const at::Tensor& values) {
    const at::Tensor converted = values.to(wanted);
    const at::Tensor changed = converted.to(values.dtype()).ne(values) | converted.ne(values);
    return rounds ? changed & values.eq(values) : changed;
  });
  if (!offender) return;
  throw UserError(fmt::format("'{}' in {} is {}, but the model takes {}, which cannot hold the {} in row {}",
                              input.name, data.path().string(), to_string(type), to_string(input.type),
                              offender->value, offender->sample),
                  rounds ? "pass --allow-rounding, or convert the array" : "convert the array");
}

void check_limit(const Dataset& data, const Input& input, const IndexLimit& limit) {
  const auto offender = find_offender(data, input, [&](const at::Tensor& values) {
    // A model may cast its labels, so they can be of any type. Such a cast rounds towards zero.
    const at::Tensor whole = values.to(at::kDouble).trunc();
    const at::Tensor allowed = whole.ge(0) & whole.lt(limit.count);
    return ~(limit.ignored ? allowed | whole.eq(*limit.ignored) : allowed);
  });
  if (!offender) return;
  const std::string place = limit.place.empty() ? "" : "\n  used at " + limit.place;
  const std::string record = data.place_of(input.name, offender->sample);
  const std::string ignored = limit.ignored ? fmt::format(", or {} for one to ignore", *limit.ignored) : "";
  const bool is_usual_marker = limit.ignored && (offender->value == UINT8_MAX || offender->value == -1);
  const std::string marker =
      is_usual_marker ? fmt::format("; with --loss, --ignore-index {} leaves these out", offender->value)
                      : "";
  throw UserError(
      fmt::format("row {} of '{}' holds {}, but the model has {} {}\n  in {}{}", offender->sample, input.name,
                  offender->value, limit.count, limit.what, record.empty() ? data.path().string() : record,
                  place),
      fmt::format("use numbers from 0 to {}{}{}; rows count from 0", limit.count - 1, ignored, marker));
}

}  // namespace

void check_data(const Dataset& data, const Program& program) {
  for (const Input& input : program.inputs) {
    data.refuse_if_unusable(input.name);
    const auto found = data.types().find(input.name);
    if (found == data.types().end()) {
      throw UserError(
          fmt::format("{} has no array '{}'\n  the file has    {}\n  the model needs {}",
                      data.path().string(), input.name, fmt::join(std::views::keys(data.types()), ", "),
                      fmt::join(std::views::transform(program.inputs, &Input::name), ", ")),
          fmt::format("pass --bind {0}=ARRAY, or save a {1} under the name '{0}'", input.name,
                      to_string(input.type)));
    }
    if (takes_other_lengths(data, input)) continue;
    if (data.is_ragged(input.name) && !input.padding) {
      throw UserError(
          fmt::format("the samples of '{}' in {} differ in length, but the model was compiled for {}",
                      input.name, data.path().string(), to_string(input.type)),
          "compile the model again with this data");
    }
    if (found->second.shape != input.type.shape) {
      throw UserError(
          fmt::format("'{}' in {} is {}, but the model was compiled for {}", input.name, data.path().string(),
                      to_string(found->second), to_string(input.type)),
          "pass the same --resize or --seq-len as then, or compile the model again with this data");
    }
  }
  check_lengths(data, program.inputs);
  for (const Input& input : program.inputs) {
    check_conversion(data, input);
    for (const IndexLimit& limit : input.limits) check_limit(data, input, limit);
  }
}

std::uint64_t fingerprint(const Dataset& data, const Program& program) {
  std::uint64_t hash = data.samples();
  for (const Input& input : program.inputs) hash = std::rotl(hash, 1) ^ data.array(input.name).checksum();
  return hash;
}

}  // namespace baton
