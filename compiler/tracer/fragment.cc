#include "compiler/tracer/fragment.h"

#include "compiler/ir/build.h"
#include "compiler/ir/structure.h"
#include "compiler/tracer/generalize.h"
#include "compiler/tracer/recording.h"

namespace baton::tracing {
namespace {

constexpr std::int64_t kConfirmingSamples = 5;

std::unique_ptr<mlir::Block> record(mlir::MLIRContext* context, mlir::TypeRange types,
                                    const Fragment::Code& code, const Extent& extent,
                                    std::vector<bool>& defined) {
  auto block = std::make_unique<mlir::Block>();
  const mlir::Location nowhere = mlir::UnknownLoc::get(context);
  Recording recording(context, *block, !extent.variables.empty());
  std::vector<at::Tensor> arguments;
  for (const mlir::Type type : types) {
    const TensorType& tensor = mlir::cast<ir::ValueType>(type).getTensor();
    const auto fixed = ir::ValueType::get(context, TensorType::fixed(tensor.dtype, tensor.sizes(extent)));
    arguments.push_back(recording.stand_in(block->addArgument(fixed, nowhere)));
  }
  std::vector<mlir::Value> results;
  defined.clear();
  for (const at::Tensor& result : code(arguments, extent)) {
    defined.push_back(result.defined());
    if (result.defined()) results.push_back(recording.use(result));
  }
  mlir::OpBuilder builder(context);
  builder.setInsertionPointToEnd(block.get());
  builder.create<mlir::func::ReturnOp>(nowhere, results);
  ir::erase_dead_code(*block);
  return block;
}

/// The first traces start where no size is 1 any more, which would hide how it broadcasts.
Range range_of(const Factor& variable, const std::vector<Size>& sizes) {
  constexpr std::int64_t kFewTokens = 26;
  if (variable.kind == Factor::Kind::count) return {variable, 2, kFewTokens};
  Range range{variable, variable.least, variable.at(0)};
  const auto is_small_at = [&](std::int64_t value) {
    std::vector<std::int64_t> values(variable.number + 1, value);
    return std::ranges::any_of(sizes, [&](Size size) {
      const std::vector<Factor> own = size.variables();
      return !own.empty() && std::ranges::count(own, variable) == std::ssize(own) && size.at({1, values}) < 2;
    });
  };
  while (range.low < range.high / 2 && is_small_at(range.low)) range.low += 1 + (range.low / 4);
  return range;
}

}  // namespace

std::optional<Fragment> Fragment::trace(mlir::MLIRContext* context, mlir::TypeRange types, const Code& code,
                                        std::vector<Size> sizes) {
  Fragment fragment;
  const auto trace_at = [&](const Extent& extent) {
    return record(context, types, code, extent, fragment.defined_);
  };
  for (const mlir::Type type : types)
    llvm::append_range(sizes, mlir::cast<ir::ValueType>(type).getTensor().shape);
  std::map<int, Factor> variables;
  for (const Size size : sizes) {
    for (const Factor& variable : size.variables()) variables.emplace(variable.number, variable);
  }
  if (variables.empty()) {
    fragment.block_ = trace_at(kConfirmingSamples);
    if (std::ranges::any_of(sizes, &Size::has_samples))
      fragment.block_ = unify_samples(trace_at, *fragment.block_, kConfirmingSamples);
  } else {
    Unknowns unknowns{.sizes = sizes};
    for (const Factor& variable : std::views::values(variables))
      unknowns.ranges.push_back(range_of(variable, sizes));
    fragment.block_ = generalize(trace_at, unknowns).block;
  }
  return fragment.block_ ? std::optional(fragment) : std::nullopt;
}

Fragment Fragment::trace_at(mlir::MLIRContext* context, mlir::TypeRange types, const Code& code,
                            std::int64_t samples) {
  Fragment fragment;
  fragment.block_ = record(context, types, code, samples, fragment.defined_);
  return fragment;
}

std::vector<mlir::Value> Fragment::insert(mlir::OpBuilder& builder, mlir::Location location,
                                          mlir::ValueRange arguments) const {
  mlir::IRMapping mapping;
  for (const auto [own, given] : llvm::zip_equal(block_->getArguments(), arguments)) {
    if (!own.use_empty())
      mapping.map(own, ir::build_reshape(builder, location, given, ir::type_of(own).shape));
  }
  for (mlir::Operation& op : block_->without_terminator()) builder.clone(op, mapping)->setLoc(location);
  std::vector<mlir::Value> results;
  results.reserve(defined_.size());
  unsigned next = 0;
  for (const bool defined : defined_) {
    results.push_back(defined ? mapping.lookup(block_->back().getOperand(next++)) : nullptr);
  }
  return results;
}

}  // namespace baton::tracing
