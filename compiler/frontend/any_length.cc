#include "compiler/frontend/any_length.h"

#include <fmt/format.h>

#include "compiler/tracer/generalize.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

/// Below this, a model's graph often differs only because some size comes to 1 or 0, or a slice falls short.
constexpr std::int64_t kOrdinaryLength = 4;

[[noreturn]] void refuse(const std::string& why) {
  throw UserError(
      "the samples differ in length, but the model has no one graph for all lengths\n  " + why,
      "export it with a dynamic length, or pass --fixed-length to pad all samples to the longest");
}

/// Raises the range to the lengths at which the model has the graph of `longest`.
void narrow(tracing::Range& range, const std::function<std::unique_ptr<mlir::Block>(std::int64_t)>& trace_at,
            mlir::Block& longest) {
  std::string obstacle;
  if (range.low == range.high) return;
  const auto is_alike = [&](std::int64_t length) {
    try {
      const std::unique_ptr<mlir::Block> block = trace_at(length);
      obstacle = fmt::format("its operations change between the lengths {} and {}", length, range.high);
      return tracing::differences(std::array{&longest, block.get()}).has_value();
    } catch (const UserError& error) {
      obstacle = error.what();
      return false;
    }
  };
  for (const std::int64_t end = std::min(range.high - 1, std::max(range.low, kOrdinaryLength));
       range.low <= end; ++range.low) {
    range.variable.least = range.low;
    if (is_alike(range.low)) return;
  }
  --range.low;
  const auto lengths = std::views::iota(range.low + 1, range.high);
  range.variable.least = range.low =
      range.low + 1 + (std::ranges::partition_point(lengths, std::not_fn(is_alike)) - lengths.begin());
  // A loop over strided tokens is alike for the last few lengths.
  if (range.high - range.low <= range.high / 10) refuse(obstacle);
}

tracing::Generalized try_generalizing(const tracing::TraceAt& trace_at, const tracing::Unknowns& unknowns) {
  try {
    return tracing::generalize(trace_at, unknowns);
  } catch (const UserError& error) {
    return {.obstacle = error.what()};
  }
}

}  // namespace

std::unique_ptr<mlir::Block> for_any_length(const tracing::TraceAt& trace_at,
                                            std::optional<std::int64_t> samples,
                                            std::map<std::string, TensorType>& arrays,
                                            const std::function<std::vector<Size>()>& own_sizes) {
  std::vector<Input> inputs;
  inputs.reserve(arrays.size());
  for (const auto& [name, type] : arrays) inputs.push_back({name, type});
  tracing::Unknowns unknowns{.samples = samples};
  std::vector<std::int64_t> most;
  for (const Factor& length : lengths_of(inputs)) {
    most.push_back(length.at(0));
    unknowns.ranges.push_back({length, length.least, most.back()});
  }
  const std::unique_ptr<mlir::Block> longest = trace_at(samples.value_or(2));
  for (tracing::Range& range : unknowns.ranges) {
    const auto at_length = [&](std::int64_t length) {
      std::vector<std::int64_t> lengths = most;
      lengths[range.variable.number] = length;
      return trace_at({samples.value_or(2), lengths});
    };
    narrow(range, at_length, *longest);
  }
  const auto generalized = [&] {
    for (TensorType& type : std::views::values(arrays)) {
      for (Size& size : type.shape) {
        for (const Factor& length : size.variables())
          size = Size::of(unknowns.ranges[length.number].variable) + size.fixed;
      }
    }
    unknowns.sizes = own_sizes();
    return try_generalizing(trace_at, unknowns);
  };
  tracing::Generalized general = generalized();
  if (!general.block) {
    for (tracing::Range& range : unknowns.ranges)
      range.variable.least = range.low = std::clamp(kOrdinaryLength, range.low, range.high);
    general = generalized();
  }
  if (!general.block) refuse(general.obstacle);
  return std::move(general.block);
}

}  // namespace baton
