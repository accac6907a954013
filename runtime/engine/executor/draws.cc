#include "runtime/engine/executor/draws.h"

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

/// A row's axes, before and after that of the rows.
std::pair<Sizes, Sizes> axes_of_a_row(const TensorType& type, const RowAxis& rows) {
  if (!type.has_rows()) return {{}, type.shape};
  Sizes outer(type.shape.begin(), type.shape.begin() + rows.axis);
  Sizes inner(type.shape.begin() + rows.axis, type.shape.end());
  outer.push_back(rows.outer);
  inner.front() = rows.inner;
  return {outer, inner};
}

/// An axis that varies counts as one long enough for any row, so that no place depends on the padding.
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
  Draws fixed{.distribution = distribution_named(instruction.name),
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
  return [=, &context, axes = axes_of_a_row(type, instruction.rows),
          result = instruction.results.at(0)](Frame& frame) {
    const Portion& rows = *frame.rows;
    const std::vector<std::int64_t> sizes = type.sizes(rows.extent());
    // Stochastic depth divides its mask by the mean, so this turns that off too.
    if ((is_mask && !context.step.training) || c10::multiply_integers(sizes) == 0) {
      return frame.set(
          result,
          at::full(sizes, fixed.distribution == Distribution::dropout ? 1 : fixed.probability, options));
    }
    Draws draws = fixed;
    draws.seed = context.step.seed;
    draws.step = context.step.number;
    draws.outer = product_of(axes.first).at(rows.extent());
    draws.inner = product_of(axes.second).at(rows.extent());
    draws.starts = run_starts(axes.first, axes.second, rows.extent());
    if (type.has_rows()) {
      draws.first_row = rows.first;
      draws.rows = rows.count;
      if (rows.numbers.defined())
        draws.row_numbers = std::span(rows.numbers.const_data_ptr<std::int64_t>(), rows.count);
    }
    frame.set(result, draw(draws, options).view(sizes));
  };
}

DrawOperands::DrawOperands(const Instruction& instruction, const TensorType& type, const Context& context)
    : instruction_(instruction),
      type_(type),
      context_(context),
      operation_(at::full({}, instruction.arguments.at(0).integer.fixed,
                          at::TensorOptions(context.device).dtype(at::kLong))) {}

std::array<at::Tensor, kDrawOperands> DrawOperands::of(const Portion& rows) {
  const auto [outer, inner] = axes_of_a_row(type_, instruction_.rows);
  Sizes axes = outer;
  axes.insert(axes.end(), inner.begin(), inner.end());
  // The axes of a row with one column, and between them that of the rows.
  std::vector<std::int64_t> sizes = TensorType{.shape = axes}.sizes(rows.extent());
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
      type_.has_rows() ? rows.of(context_.row_numbers) : context_.row_numbers.narrow(0, 0, 1);
  sizes.insert(sizes.begin() + std::ssize(outer), numbers.numel());
  std::vector<std::int64_t> along_rows(1 + inner.size(), 1);
  along_rows[0] = numbers.numel();
  std::vector<std::int64_t> shape = type_.sizes(rows.extent());
  shape.back() = 1;
  return {context_.draw_state, operation_, numbers.view(along_rows).expand(sizes).reshape(shape),
          places_.unsqueeze(std::ssize(outer)).expand(sizes).reshape(shape)};
}

}  // namespace baton
