#include "compiler/tracer/fragment.h"

#include "compiler/ir/build.h"
#include "compiler/ir/structure.h"
#include "compiler/tracer/recording.h"
#include "compiler/tracer/unify.h"

namespace baton::tracing {
namespace {

constexpr std::int64_t kConfirmingRows = 5;

std::unique_ptr<mlir::Block> record(mlir::MLIRContext* context, mlir::TypeRange types,
                                    const Fragment::Code& code, std::int64_t rows,
                                    std::vector<bool>& defined) {
  auto block = std::make_unique<mlir::Block>();
  const mlir::Location nowhere = mlir::UnknownLoc::get(context);
  Recording recording(context, *block);
  std::vector<at::Tensor> arguments;
  for (const mlir::Type type : types) {
    const TensorType& tensor = mlir::cast<ir::ValueType>(type).getTensor();
    const auto fixed = ir::ValueType::get(context, TensorType::fixed(tensor.dtype, tensor.sizes(rows)));
    arguments.push_back(recording.stand_in(block->addArgument(fixed, nowhere)));
  }
  std::vector<mlir::Value> results;
  defined.clear();
  for (const at::Tensor& result : code(arguments, rows)) {
    defined.push_back(result.defined());
    if (result.defined()) results.push_back(recording.use(result));
  }
  mlir::OpBuilder builder(context);
  builder.setInsertionPointToEnd(block.get());
  builder.create<mlir::func::ReturnOp>(nowhere, results);
  ir::erase_dead_code(*block);
  return block;
}

}  // namespace

std::optional<Fragment> Fragment::trace(mlir::MLIRContext* context, mlir::TypeRange types, const Code& code) {
  Fragment fragment;
  const auto at_rows = [&](std::int64_t rows) {
    return record(context, types, code, rows, fragment.defined_);
  };
  fragment.block_ = at_rows(kConfirmingRows);
  if (llvm::any_of(
          types, [](mlir::Type type) { return ir::has_rows(mlir::cast<ir::ValueType>(type).getTensor()); })) {
    fragment.block_ = unify_rows(at_rows, *fragment.block_, kConfirmingRows);
  }
  return fragment.block_ ? std::optional(fragment) : std::nullopt;
}

Fragment Fragment::trace_at(mlir::MLIRContext* context, mlir::TypeRange types, const Code& code,
                            std::int64_t rows) {
  Fragment fragment;
  fragment.block_ = record(context, types, code, rows, fragment.defined_);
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
