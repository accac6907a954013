#include "compiler/ir/assembly.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>

#include <cmath>

#include "compiler/ir/arguments.h"
#include "compiler/ir/calls.h"

namespace baton::ir {
namespace {

using Delimiter = mlir::AsmParser::Delimiter;
using Kind = Argument::Kind;
using OperandParser = llvm::function_ref<mlir::OptionalParseResult(int& number)>;
using OperandPrinter = llvm::function_ref<void(int number)>;

mlir::ParseResult parse_size(mlir::AsmParser& parser, Size& size);

/// The rest of a factor that starts with `word`.
mlir::ParseResult finish_factor(mlir::AsmParser& parser, llvm::StringRef word, Factor& factor) {
  const llvm::SMLoc location = parser.getCurrentLocation();
  if (word == "n") return mlir::success();
  if (word == "max0") {
    factor.kind = Factor::Kind::positive_part;
    return mlir::failure(parser.parseLParen() || parse_size(parser, factor.base) || parser.parseRParen());
  }
  if (word == "div") {
    factor.kind = Factor::Kind::quotient;
    if (parser.parseLParen() || parse_size(parser, factor.base) || parser.parseComma() ||
        parser.parseInteger(factor.divisor) || parser.parseRParen())
      return mlir::failure();
    if (factor.divisor < 1) return parser.emitError(location, "expected a positive divisor");
    return mlir::success();
  }
  if (!llvm::is_contained({'l', 't'}, word.front()) || word.drop_front().getAsInteger(10, factor.number))
    return parser.emitError(location) << "unknown argument '" << word << "'";
  factor.kind = word.front() == 'l' ? Factor::Kind::length : Factor::Kind::count;
  return mlir::failure(parser.parseLess() || parse_size(parser, factor.base) || parser.parseGreater());
}

/// The rest of a size whose first term has that coefficient. `word` starts its first factor, if it has been
/// read.
mlir::ParseResult finish_size(mlir::AsmParser& parser, std::int64_t coefficient, llvm::StringRef word,
                              Size& size) {
  SizeTerm term{.coefficient = coefficient};
  if (!word.empty() || mlir::succeeded(parser.parseOptionalKeyword(&word))) {
    if (finish_factor(parser, word, term.factors.emplace_back())) return mlir::failure();
    while (mlir::succeeded(parser.parseOptionalStar())) {
      if (parser.parseKeyword(&word) || finish_factor(parser, word, term.factors.emplace_back()))
        return mlir::failure();
    }
  }
  size = size + Size::sum_of({term});
  if (mlir::succeeded(parser.parseOptionalPlus())) return parse_size(parser, size);
  const mlir::OptionalParseResult negative = parser.parseOptionalInteger(coefficient);
  if (!negative.has_value()) return mlir::success();
  return mlir::failure(*negative || finish_size(parser, coefficient, {}, size));
}

/// Adds to `size`.
mlir::ParseResult parse_size(mlir::AsmParser& parser, Size& size) {
  if (llvm::StringRef word; mlir::succeeded(parser.parseOptionalKeyword(&word)))
    return finish_size(parser, 1, word, size);
  std::int64_t number = 0;
  return mlir::failure(parser.parseInteger(number) || finish_size(parser, number, {}, size));
}

mlir::ParseResult parse_word_argument(mlir::AsmParser& parser, llvm::StringRef word, Argument& argument) {
  if (word == "none") return mlir::success();
  if (word == "true" || word == "false") {
    argument = flag(word == "true");
  } else if (const std::optional<DType> dtype = dtype_named(word)) {
    argument = element_type(*dtype);
  } else {
    argument.kind = Kind::integer;
    return finish_size(parser, 1, word, argument.integer);
  }
  return mlir::success();
}

mlir::ParseResult parse_argument(mlir::AsmParser& parser, OperandParser parse_operand, Argument& argument) {
  if (const mlir::OptionalParseResult operand = parse_operand(argument.value); operand.has_value()) {
    argument.kind = Kind::value;
    return *operand;
  }
  if (mlir::succeeded(parser.parseOptionalLSquare())) {
    argument.kind = Kind::list;
    if (mlir::succeeded(parser.parseOptionalRSquare())) return mlir::success();
    const auto item = [&] { return parse_argument(parser, parse_operand, argument.list.emplace_back()); };
    return mlir::failure(parser.parseCommaSeparatedList(item) || parser.parseRSquare());
  }
  if (llvm::StringRef word; mlir::succeeded(parser.parseOptionalKeyword(&word))) {
    return parse_word_argument(parser, word, argument);
  }
  mlir::Attribute literal;
  if (parser.parseAttribute(literal)) return mlir::failure();
  if (const auto number = mlir::dyn_cast<mlir::IntegerAttr>(literal)) {
    argument.kind = Kind::integer;
    return finish_size(parser, number.getInt(), {}, argument.integer);
  }
  if (const auto number = mlir::dyn_cast<mlir::FloatAttr>(literal)) {
    argument = real(number.getValueAsDouble());
  } else if (const auto text = mlir::dyn_cast<mlir::StringAttr>(literal)) {
    argument = {.kind = Kind::text, .text = text.str()};
  } else {
    return parser.emitError(parser.getCurrentLocation()) << "unknown argument " << literal;
  }
  return mlir::success();
}

mlir::ParseResult parse_arguments(mlir::AsmParser& parser, Delimiter delimiter, OperandParser parse_operand,
                                  std::vector<Argument>& arguments) {
  return parser.parseCommaSeparatedList(
      delimiter, [&] { return parse_argument(parser, parse_operand, arguments.emplace_back()); });
}

void print_real(mlir::AsmPrinter& printer, mlir::MLIRContext* context, double number) {
  if (!std::isfinite(number)) {
    printer << mlir::Builder(context).getF64FloatAttr(number);
    return;
  }
  // MLIR's lexer wants a point in every real.
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  printer << text;
}

void print_arguments(mlir::AsmPrinter& printer, mlir::MLIRContext* context,
                     llvm::ArrayRef<Argument> arguments, OperandPrinter print_operand) {
  llvm::interleaveComma(arguments, printer, [&](const Argument& argument) {
    switch (argument.kind) {
      case Kind::none:
        printer << "none";
        break;
      case Kind::value:
        print_operand(argument.value);
        break;
      case Kind::boolean:
        printer << (argument.boolean ? "true" : "false");
        break;
      case Kind::integer:
        printer << to_string(argument.integer);
        break;
      case Kind::real:
        print_real(printer, context, argument.real);
        break;
      case Kind::text:
        printer.printString(argument.text);
        break;
      case Kind::dtype:
        printer << name_of(argument.dtype);
        break;
      case Kind::list:
        printer << '[';
        print_arguments(printer, context, argument.list, print_operand);
        printer << ']';
        break;
    }
  });
}

/// The operands that a call's arguments name, and then its attributes and types.
struct CallParser {
  mlir::OptionalParseResult operator()(int& number) {
    mlir::OpAsmParser::UnresolvedOperand name;
    const mlir::OptionalParseResult parsed = parser.parseOptionalOperand(name);
    if (parsed.has_value()) {
      number = static_cast<int>(operands.size());
      operands.push_back(name);
    }
    return parsed;
  }

  mlir::ParseResult finish(mlir::OperationState& result) {
    llvm::SmallVector<mlir::Type> types;
    const auto type = [&] { return parseTensor(parser, types.emplace_back()); };
    return mlir::failure(parser.parseOptionalAttrDict(result.attributes) || parser.parseColon() ||
                         parser.parseCommaSeparatedList(Delimiter::Paren, type) || parser.parseArrow() ||
                         parseTensors(parser, result.types) ||
                         parser.resolveOperands(operands, types, parser.getNameLoc(), result.operands));
  }

  mlir::OpAsmParser& parser;
  llvm::SmallVector<mlir::OpAsmParser::UnresolvedOperand> operands;
};

void print_signature(mlir::OpAsmPrinter& printer, mlir::Operation* op,
                     llvm::ArrayRef<llvm::StringRef> shown) {
  printer.printOptionalAttrDict(op->getAttrDictionary().getValue(), shown);
  printer << " : (";
  printTensors(printer, op, op->getOperandTypes());
  printer << ") -> ";
  printTensors(printer, op, op->getResultTypes());
}

}  // namespace

mlir::ParseResult parseTensor(mlir::AsmParser& parser, mlir::Type& type) {
  const llvm::SMLoc location = parser.getCurrentLocation();
  llvm::StringRef name;
  if (parser.parseKeyword(&name)) return mlir::failure();
  if (name == "none") {
    type = parser.getBuilder().getNoneType();
    return mlir::success();
  }
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) return parser.emitError(location) << "unknown element type '" << name << "'";
  TensorType tensor{.dtype = *dtype};
  const auto size = [&] { return parse_size(parser, tensor.shape.emplace_back()); };
  if (parser.parseCommaSeparatedList(Delimiter::Square, size)) return mlir::failure();
  type = ValueType::get(parser.getContext(), tensor);
  return mlir::success();
}

void printTensor(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::Type type) {
  const auto value = mlir::dyn_cast<ValueType>(type);
  printer << (value ? to_string(value.getTensor()) : "none");
}

mlir::ParseResult parseTensors(mlir::AsmParser& parser, llvm::SmallVectorImpl<mlir::Type>& types) {
  return parser.parseCommaSeparatedList([&] { return parseTensor(parser, types.emplace_back()); });
}

void printTensors(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::TypeRange types) {
  llvm::interleaveComma(types, printer, [&](mlir::Type type) { printTensor(printer, op, type); });
}

mlir::ParseResult parseTensorAttr(mlir::AsmParser& parser, mlir::TypeAttr& type) {
  mlir::Type parsed;
  if (parseTensor(parser, parsed)) return mlir::failure();
  type = mlir::TypeAttr::get(parsed);
  return mlir::success();
}

void printTensorAttr(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::TypeAttr type) {
  printTensor(printer, op, type.getValue());
}

mlir::ParseResult parseWord(mlir::AsmParser& parser, mlir::StringAttr& word) {
  std::string text;
  if (parser.parseKeywordOrString(&text)) return mlir::failure();
  word = parser.getBuilder().getStringAttr(text);
  return mlir::success();
}

void printWord(mlir::AsmPrinter& printer, mlir::Operation* op, mlir::StringAttr word) {
  printer.printKeywordOrString(word.getValue());
}

mlir::Type ValueType::parse(mlir::AsmParser& odsParser) {
  mlir::Type type;
  if (odsParser.parseLess() || parseTensor(odsParser, type) || odsParser.parseGreater()) return {};
  return type;
}

void ValueType::print(mlir::AsmPrinter& odsPrinter) const {
  odsPrinter << '<' << to_string(getTensor()) << '>';
}

// Only the generic form of a call shows this attribute. It writes operand 0 as `?0`.
mlir::Attribute ArgumentsAttr::parse(mlir::AsmParser& odsParser, mlir::Type odsType) {
  const auto operand = [&](int& number) -> mlir::OptionalParseResult {
    if (mlir::failed(odsParser.parseOptionalQuestion())) return std::nullopt;
    return odsParser.parseInteger(number);
  };
  std::vector<Argument> arguments;
  if (parse_arguments(odsParser, Delimiter::LessGreater, operand, arguments)) return {};
  return get(odsParser.getContext(), std::move(arguments));
}

void ArgumentsAttr::print(mlir::AsmPrinter& odsPrinter) const {
  odsPrinter << '<';
  print_arguments(odsPrinter, getContext(), getList(), [&](int number) { odsPrinter << '?' << number; });
  odsPrinter << '>';
}

mlir::ParseResult AtenOp::parse(mlir::OpAsmParser& parser, mlir::OperationState& result) {
  CallParser call{parser};
  mlir::StringAttr callee;
  std::vector<Argument> arguments;
  if (parseWord(parser, callee) || parse_arguments(parser, Delimiter::Paren, call, arguments) ||
      call.finish(result))
    return mlir::failure();
  if (const auto handle = find_operator(callee.getValue())) append_defaults(handle->schema(), arguments);
  auto& properties = result.getOrAddProperties<Properties>();
  properties.callee = callee;
  properties.pattern = ArgumentsAttr::get(parser.getContext(), std::move(arguments));
  return mlir::success();
}

void AtenOp::print(mlir::OpAsmPrinter& p) {
  const llvm::ArrayRef<Argument> all = getPattern().getList();
  p << ' ';
  p.printKeywordOrString(getCallee());
  p << '(';
  print_arguments(p, getContext(), all.take_front(count_without_defaults(schema_of(getCallee()), all)),
                  [&](int number) { p << getOperand(number); });
  p << ')';
  print_signature(p, *this, getAttributeNames());
}

mlir::ParseResult parse_operator_op(mlir::OpAsmParser& parser, mlir::OperationState& result,
                                    llvm::StringRef callee) {
  const std::vector<c10::Argument>& schema = schema_of(callee).arguments();
  CallParser call{parser};
  std::vector<Argument> arguments;
  const auto item = [&]() -> mlir::ParseResult {
    llvm::StringRef name;
    if (mlir::succeeded(parser.parseOptionalKeyword(&name)) && parser.parseEqual()) return mlir::failure();
    while (!name.empty() && arguments.size() < schema.size() && schema[arguments.size()].name() != name)
      arguments.emplace_back();
    if (arguments.size() == schema.size())
      return parser.emitError(parser.getCurrentLocation())
             << "expected the arguments of " << c10::toString(schema_of(callee));
    return parse_argument(parser, call, arguments.emplace_back());
  };
  if (parser.parseCommaSeparatedList(Delimiter::Paren, item) || call.finish(result)) return mlir::failure();
  arguments.resize(schema.size());
  add_attributes(result, callee, arguments);
  return mlir::success();
}

void print_operator_op(mlir::OpAsmPrinter& printer, mlir::Operation* op) {
  auto call = mlir::cast<OperatorCall>(op);
  llvm::SmallVector<llvm::StringRef> shown = {"operandSegmentSizes"};
  llvm::ListSeparator comma;
  bool by_name = false;
  printer << '(';
  for (const auto& [argument, declared] :
       llvm::zip(call.arguments(), schema_of(call.getCallee()).arguments())) {
    shown.push_back(declared.name());
    by_name = by_name || declared.type()->kind() != c10::TypeKind::TensorType;
    if (argument.kind == Kind::none) continue;
    printer << llvm::StringRef(comma) << (by_name ? declared.name() + " = " : "");
    print_arguments(printer, op->getContext(), argument,
                    [&](int number) { printer << op->getOperand(number); });
  }
  printer << ')';
  print_signature(printer, op, shown);
}

}  // namespace baton::ir
