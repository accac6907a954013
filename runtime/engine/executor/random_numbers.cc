#include "runtime/engine/executor/random_numbers.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/engine/kernels/random.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using Sizes = std::vector<Size>;

Distribution distribution_named(const std::string& name) {
  if (name == "uniform") return Distribution::uniform;
  if (name == "normal") return Distribution::normal;
  if (name == "bernoulli") return Distribution::bernoulli;
  if (name == "dropout") return Distribution::dropout;
  throw std::runtime_error(fmt::format("there is no distribution `{}`", name));
}

/// A sample's axes, before and after that of the samples.
std::pair<Sizes, Sizes> axes_of_a_sample(const TensorType& type, const SampleAxis& samples) {
  if (!type.has_samples()) return {{}, type.shape};
  Sizes outer(type.shape.begin(), type.shape.begin() + samples.axis);
  Sizes inner(type.shape.begin() + samples.axis, type.shape.end());
  outer.push_back(samples.outer);
  inner.front() = samples.inner;
  return {outer, inner};
}

/// An axis that varies counts as one long enough for any sample, so that no place depends on the padding.
std::uint32_t places_along(Size axis) {
  constexpr std::uint32_t kAnyLength = 1'000'003;
  return axis.is_fixed() ? axis.fixed : kAnyLength;
}

std::vector<std::int64_t> run_starts(const Sizes& outer, const Sizes& inner, const Extent& extent) {
  Sizes axes = outer;
  axes.insert(axes.end(), inner.begin(), inner.end());
  if (std::ranges::all_of(axes, &Size::is_fixed)) return {};
  std::vector<std::int64_t> starts = {0};
  std::uint32_t stride = 1;
  bool is_within_run = true;
  for (std::size_t axis = axes.size(); axis-- > 0;) {
    is_within_run = is_within_run && axis >= outer.size();
    const std::size_t count = starts.size();
    for (std::int64_t index = 1; !is_within_run && index < axes[axis].at(extent); ++index) {
      for (std::size_t run = 0; run < count; ++run) starts.push_back(starts[run] + (index * stride));
    }
    is_within_run = is_within_run && axes[axis].is_fixed();
    stride *= places_along(axes[axis]);
  }
  return starts;
}

}  // namespace

Operation random_operation(const Instruction& instruction, const TensorType& type, const Context& context) {
  RandomNumbers fixed{.distribution = distribution_named(instruction.name),
                      .operation = instruction.arguments.at(0).integer.fixed};
  const bool is_mask =
      fixed.distribution == Distribution::dropout || fixed.distribution == Distribution::bernoulli;
  if (is_mask) {
    const Argument& probability = instruction.arguments.at(1);
    fixed.probability = probability.kind == Argument::Kind::real
                            ? probability.real
                            : static_cast<double>(probability.integer.fixed);
  }
  const auto options = at::TensorOptions(context.device).dtype(to_torch(type.dtype));
  return [=, &context, axes = axes_of_a_sample(type, instruction.samples),
          result = instruction.results.at(0)](Frame& frame) {
    const Microbatch& samples = *frame.samples;
    const std::vector<std::int64_t> sizes = type.sizes(samples.extent());
    // Stochastic depth divides its mask by the mean, so this turns that off too.
    if ((is_mask && !context.step.training) || c10::multiply_integers(sizes) == 0) {
      return frame.set(
          result,
          at::full(sizes, fixed.distribution == Distribution::dropout ? 1 : fixed.probability, options));
    }
    RandomNumbers draws = fixed;
    draws.seed = context.step.seed;
    draws.step = context.step.number;
    draws.outer = product_of(axes.first).at(samples.extent());
    draws.inner = product_of(axes.second).at(samples.extent());
    draws.starts = run_starts(axes.first, axes.second, samples.extent());
    if (type.has_samples()) {
      draws.first_sample = samples.first;
      draws.samples = samples.count;
      if (samples.numbers.defined())
        draws.sample_numbers = std::span(samples.numbers.const_data_ptr<std::int64_t>(), samples.count);
    }
    frame.set(result, draw(draws, options).view(sizes));
  };
}

RandomOperands::RandomOperands(const Instruction& instruction, const TensorType& type, const Context& context)
    : instruction_(instruction),
      type_(type),
      context_(context),
      operation_(at::full({}, instruction.arguments.at(0).integer.fixed,
                          at::TensorOptions(context.device).dtype(at::kLong))) {}

std::array<at::Tensor, kRandomOperands> RandomOperands::of(const Microbatch& samples) {
  const auto [outer, inner] = axes_of_a_sample(type_, instruction_.samples);
  Sizes axes = outer;
  axes.insert(axes.end(), inner.begin(), inner.end());
  // The axes of a sample with one column, and between them that of the samples.
  std::vector<std::int64_t> sizes = TensorType{.shape = axes}.sizes(samples.extent());
  sizes.back() = 1;
  if (!places_.defined() || !places_.sizes().equals(sizes)) {
    places_ = operation_.new_zeros({1});
    std::uint32_t stride = places_along(axes.back());
    for (std::size_t axis = axes.size() - 1; axis-- > 0; stride *= places_along(axes[axis])) {
      std::vector<std::int64_t> along(axes.size() - axis, 1);
      along[0] = sizes[axis];
      places_ = places_ + (at::arange(sizes[axis], operation_.options()) * std::int64_t{stride}).view(along);
    }
  }
  const at::Tensor numbers =
      type_.has_samples() ? samples.of(context_.sample_numbers) : context_.sample_numbers.narrow(0, 0, 1);
  sizes.insert(sizes.begin() + std::ssize(outer), numbers.numel());
  std::vector<std::int64_t> along_samples(1 + inner.size(), 1);
  along_samples[0] = numbers.numel();
  std::vector<std::int64_t> shape = type_.sizes(samples.extent());
  shape.back() = 1;
  return {context_.random_state, operation_, numbers.view(along_samples).expand(sizes).reshape(shape),
          places_.unsqueeze(std::ssize(outer)).expand(sizes).reshape(shape)};
}

}  // namespace baton
