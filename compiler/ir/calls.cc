#include "compiler/ir/calls.h"

#include <algorithm>

#include "compiler/ir/arguments.h"

namespace baton::ir {
namespace {

constexpr llvm::StringLiteral kSegments = "operandSegmentSizes";

template <typename... Ops>
llvm::StringMap<llvm::StringRef> names_by_callee() {
  llvm::StringMap<llvm::StringRef> names;
  const auto add = [&]<typename Op> {
    if constexpr (requires { Op::kCallee; }) names[Op::kCallee] = Op::getOperationName();
  };
  (add.template operator()<Ops>(), ...);
  return names;
}

const llvm::StringMap<llvm::StringRef>& operation_names() {
  static const llvm::StringMap<llvm::StringRef> names = names_by_callee<
#define GET_OP_LIST
#include "compiler/ir/ops.cc.inc"
      >();
  return names;
}

bool takes_tensor(const c10::Argument& declared) { return fits(operand(0), declared); }

mlir::Attribute attribute_for(mlir::Builder builder, const Argument& argument) {
  if (argument.kind == Argument::Kind::boolean) return builder.getBoolAttr(argument.boolean);
  if (argument.kind == Argument::Kind::real) return builder.getF64FloatAttr(argument.real);
  if (argument.kind == Argument::Kind::text) return builder.getStringAttr(argument.text);
  if (argument.kind == Argument::Kind::integer && is_fixed(argument))
    return builder.getI64IntegerAttr(argument.integer.fixed);
  return ArgumentsAttr::get(builder.getContext(), {argument});
}

Argument argument_for(mlir::Attribute attribute) {
  return llvm::TypeSwitch<mlir::Attribute, Argument>(attribute)
      .Case([](mlir::BoolAttr truth) { return flag(truth.getValue()); })
      .Case([](mlir::IntegerAttr number) { return integer(number.getInt()); })
      .Case([](mlir::FloatAttr number) { return real(number.getValueAsDouble()); })
      .Case([](mlir::StringAttr text) { return Argument{.kind = Argument::Kind::text, .text = text.str()}; })
      .Case([](ArgumentsAttr size) { return size.getList().at(0); });
}

/// Operands are numbered in the order in which the arguments name them.
bool numbers_operands_in_order(const std::vector<Argument>& arguments, int& count) {
  return std::ranges::all_of(arguments, [&](const Argument& argument) {
    if (argument.kind == Argument::Kind::value) return argument.value == count++;
    return numbers_operands_in_order(argument.list, count);
  });
}

}  // namespace

ArgumentsAttr pattern_of(mlir::Operation* op, llvm::StringRef callee) {
  const std::vector<c10::Argument>& schema = schema_of(callee).arguments();
  // An operation with one optional operand at most has no segments.
  const auto segments = op->getAttrOfType<mlir::DenseI32ArrayAttr>(kSegments);
  const bool has_all = std::cmp_equal(std::ranges::count_if(schema, takes_tensor), op->getNumOperands());
  std::vector<Argument> arguments;
  int segment = 0;
  int operands = 0;
  for (const c10::Argument& declared : schema) {
    if (!takes_tensor(declared)) {
      arguments.push_back(argument_for(op->getAttr(declared.name())));
      continue;
    }
    const bool is_given =
        segments ? segments[segment++] > 0 : has_all || declared.type()->kind() == c10::TypeKind::TensorType;
    arguments.push_back(is_given ? operand(operands++) : Argument());
  }
  return ArgumentsAttr::get(op->getContext(), std::move(arguments));
}

void set_pattern(mlir::Operation* op, llvm::StringRef callee, ArgumentsAttr pattern) {
  mlir::OperationState state(op->getLoc(), op->getName());
  add_attributes(state, callee, pattern.getList());
  for (const mlir::NamedAttribute attribute : state.attributes)
    op->setAttr(attribute.getName(), attribute.getValue());
}

void add_attributes(mlir::OperationState& state, llvm::StringRef callee, llvm::ArrayRef<Argument> arguments) {
  mlir::Builder builder(state.getContext());
  llvm::SmallVector<std::int32_t> segments;
  for (const auto& [argument, declared] : llvm::zip_equal(arguments, schema_of(callee).arguments())) {
    if (takes_tensor(declared)) {
      segments.push_back(argument.kind == Argument::Kind::value ? 1 : 0);
    } else if (argument.kind != Argument::Kind::none) {
      state.addAttribute(declared.name(), attribute_for(builder, argument));
    }
  }
  if (state.name.hasTrait<mlir::OpTrait::AttrSizedOperandSegments>())
    state.addAttribute(kSegments, builder.getDenseI32ArrayAttr(segments));
}

OperatorCall made_by(mlir::Value value, llvm::StringRef family) {
  auto call = value.getDefiningOp<OperatorCall>();
  return call && call.family() == family ? call : nullptr;
}

bool is_view(mlir::Operation* op) {
  auto call = mlir::dyn_cast_if_present<AtenOp>(op);
  return call && schema_of(call.getCallee()).returns().front().alias_info() != nullptr;
}

OperatorCall build_call(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef callee,
                        std::vector<Argument> arguments, mlir::ValueRange operands, mlir::TypeRange results) {
  append_defaults(schema_of(callee), arguments);
  const auto name = operation_names().find(callee);
  if (name == operation_names().end()) {
    return builder.create<AtenOp>(location, results, callee,
                                  ArgumentsAttr::get(builder.getContext(), std::move(arguments)), operands);
  }
  mlir::OperationState state(location, name->second, operands, results);
  add_attributes(state, callee, arguments);
  return mlir::cast<OperatorCall>(builder.create(state));
}

const Argument* OperatorCall::argument(llvm::StringRef name) {
  const std::optional<int> index = schema_of(getCallee()).argumentIndexWithName(name);
  return index ? &arguments()[*index] : nullptr;
}

mlir::Value OperatorCall::operand(llvm::StringRef name) {
  const Argument* found = argument(name);
  return found != nullptr && found->kind == Argument::Kind::value ? getOperand(found->value) : nullptr;
}

void OperatorCall::set_argument(llvm::StringRef name, Argument argument) {
  std::vector<Argument> changed = arguments();
  changed.at(this->argument(name) - arguments().data()) = std::move(argument);
  setPatternAttr(ArgumentsAttr::get(getContext(), std::move(changed)));
}

mlir::LogicalResult AtenOp::verify() {
  const std::optional<c10::OperatorHandle> handle = find_operator(getCallee());
  if (!handle) return emitOpError() << "calls the unknown operator " << getCallee();
  if (operation_names().contains(getCallee()))
    return emitOpError() << "calls " << getCallee() << ", which has an operation of its own";
  const c10::FunctionSchema& schema = handle->schema();
  const std::vector<Argument>& arguments = getPattern().getList();
  if (schema.is_mutable()) return emitOpError() << "calls " << getCallee() << ", which changes its operands";
  if (arguments.size() != schema.arguments().size()) {
    return emitOpError() << "has " << arguments.size() << " arguments for " << c10::toString(schema);
  }
  for (const auto& [given, declared] : llvm::zip(arguments, schema.arguments())) {
    if (!fits(given, declared)) {
      return emitOpError() << "needs a " << declared.type()->str() << " for '" << declared.name() << "'";
    }
  }
  int count = 0;
  if (!numbers_operands_in_order(arguments, count) || std::cmp_not_equal(count, getNumOperands())) {
    return emitOpError("must name each operand once, in order");
  }
  const bool returns_list = std::ranges::any_of(schema.returns(), [](const c10::Argument& result) {
    return result.type()->kind() == c10::TypeKind::ListType;
  });
  if (getNumResults() == 0 || (!returns_list && getNumResults() != schema.returns().size())) {
    return emitOpError() << "has " << getNumResults() << " results for " << c10::toString(schema);
  }
  return mlir::success();
}

mlir::LogicalResult LinearCrossEntropyOp::verify() {
  if (shape_of(getHidden())[1] != shape_of(getWeight())[1])
    return emitOpError("needs a weight as wide as its input");
  return shape_of(getHidden())[0] == shape_of(getTarget())[0] ? mlir::success()
                                                              : emitOpError("needs a label for each token");
}

}  // namespace baton::ir
