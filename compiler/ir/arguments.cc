#include "compiler/ir/arguments.h"

#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/program/torch_types.h"

namespace baton::ir {
namespace {

using Kind = Argument::Kind;

c10::TypePtr without_optional(const c10::TypePtr& type) {
  const auto optional = type->cast<c10::OptionalType>();
  return optional ? optional->getElementType() : type;
}

/// Where and how a result is stored is the runtime's choice.
bool is_about_storage(const c10::Argument& declared) {
  const c10::TypeKind kind = without_optional(declared.real_type())->kind();
  return declared.type()->kind() == c10::TypeKind::OptionalType &&
         (kind == c10::TypeKind::DeviceObjType || kind == c10::TypeKind::LayoutType ||
          kind == c10::TypeKind::MemoryFormatType || declared.name() == "pin_memory");
}

std::optional<Argument> default_of(const c10::Argument& declared) {
  const std::optional<c10::IValue>& value = declared.default_value();
  if (!value) return std::nullopt;
  return to_argument(*value, declared, nullptr);
}

bool fits(const Argument& argument, const c10::TypePtr& declared) {
  using c10::TypeKind;
  if (argument.kind == Kind::none) {
    return declared->kind() == TypeKind::OptionalType || declared->kind() == TypeKind::TensorType;
  }
  const c10::TypePtr type = without_optional(declared);
  const TypeKind kind = type->kind();
  const bool takes_number = kind == TypeKind::NumberType || kind == TypeKind::TensorType;
  switch (argument.kind) {
    case Kind::value:
      return kind == TypeKind::TensorType;
    case Kind::boolean:
      return takes_number || kind == TypeKind::BoolType;
    case Kind::integer:
      return takes_number || kind == TypeKind::IntType || kind == TypeKind::FloatType;
    case Kind::real:
      return takes_number || kind == TypeKind::FloatType;
    case Kind::text:
      return kind == TypeKind::StringType;
    case Kind::dtype:
      return kind == TypeKind::IntType;
    default:
      return kind == TypeKind::ListType && std::ranges::all_of(argument.list, [&](const Argument& item) {
               return fits(item, type->containedType(0));
             });
  }
}

}  // namespace

Argument sizes(const std::vector<Size>& shape) {
  Argument result{.kind = Kind::list};
  for (const Size size : shape) result.list.push_back(integer(size));
  return result;
}

bool depends_on_samples(const Argument& argument) {
  return argument.integer.has_samples() || std::ranges::any_of(argument.list, depends_on_samples);
}

bool is_fixed(const Argument& argument) {
  return argument.integer.is_fixed() && std::ranges::all_of(argument.list, is_fixed);
}

std::vector<Size> sizes_in(const std::vector<Argument>& arguments) {
  std::vector<Size> found;
  for (const Argument& argument : arguments) {
    if (!argument.integer.is_fixed()) found.push_back(argument.integer);
    std::ranges::copy(sizes_in(argument.list), std::back_inserter(found));
  }
  return found;
}

std::string qualified_name(std::string_view callee) {
  return fmt::format("{}{}", callee.find("::") == std::string_view::npos ? "aten::" : "", callee);
}

std::string callee_of(const c10::FunctionSchema& schema) {
  std::string_view name = schema.name();
  if (name.starts_with("aten::")) name.remove_prefix(6);
  return schema.overload_name().empty() ? std::string(name)
                                        : fmt::format("{}.{}", name, schema.overload_name());
}

std::optional<c10::OperatorHandle> find_operator(std::string_view callee) {
  const std::string name = qualified_name(callee);
  const std::size_t dot = name.find('.');
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
}

const c10::FunctionSchema& schema_of(std::string_view callee) {
  const std::optional<c10::OperatorHandle> handle = find_operator(callee);
  if (!handle) throw std::logic_error(fmt::format("there is no operator {}", callee));
  return handle->schema();
}

Argument to_argument(const c10::IValue& value, const c10::Argument& declared,
                     const std::function<int(const at::Tensor&)>& number_of) {
  if (value.isNone() || is_about_storage(declared)) return {};
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return {};
    // A complex number becomes a constant.
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number() && !tensor.is_complex())
      return to_argument(tensor.item(), declared, nullptr);
    return operand(number_of(tensor));
  }
  if (value.isBool()) return flag(value.toBool());
  if (value.isDouble()) return real(value.toDouble());
  if (value.isString()) return {.kind = Kind::text, .text = value.toStringRef()};
  if (value.isInt()) {
    if (without_optional(declared.real_type())->kind() != c10::TypeKind::ScalarTypeType) {
      return integer(value.toInt());
    }
    if (const std::optional<DType> dtype = from_torch(value.toScalarType())) return element_type(*dtype);
  }
  if (value.isList()) {
    Argument result{.kind = Kind::list};
    for (const c10::IValue& item : value.toListRef())
      result.list.push_back(to_argument(item, declared, number_of));
    return result;
  }
  throw std::invalid_argument(
      fmt::format("its argument '{}' holds a {} that Baton cannot store", declared.name(), value.tagKind()));
}

void append_defaults(const c10::FunctionSchema& schema, std::vector<Argument>& arguments) {
  while (arguments.size() < schema.arguments().size()) {
    std::optional<Argument> next = default_of(schema.arguments()[arguments.size()]);
    if (!next) return;
    arguments.push_back(std::move(*next));
  }
}

std::size_t count_without_defaults(const c10::FunctionSchema& schema, std::span<const Argument> arguments) {
  std::size_t count = arguments.size();
  while (count > 0 && default_of(schema.arguments()[count - 1]) == arguments[count - 1]) --count;
  return count;
}

bool fits(const Argument& argument, const c10::Argument& declared) { return fits(argument, declared.type()); }

}  // namespace baton::ir
