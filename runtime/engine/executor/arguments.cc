#include "runtime/engine/executor/arguments.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/List.h>
#include <ATen/core/jit_type.h>
#include <fmt/format.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using Kind = Argument::Kind;

c10::TypePtr without_optional(const c10::TypePtr& type) {
  const auto* optional = type->castRaw<c10::OptionalType>();
  return optional != nullptr ? optional->getElementType() : type;
}

c10::IValue convert_number(const c10::Scalar& number, c10::TypeKind wanted) {
  switch (wanted) {
    case c10::TypeKind::TensorType:
      return at::native::wrapped_scalar_tensor(number);
    case c10::TypeKind::FloatType:
      return number.toDouble();
    case c10::TypeKind::BoolType:
      return number.toBool();
    case c10::TypeKind::IntType:
      return number.toLong();
    default:
      return number;
  }
}

c10::IValue convert(const Argument& argument, const c10::TypePtr& declared, const Extent& extent,
                    c10::Device device, const std::function<at::Tensor(int)>& value) {
  const c10::TypePtr type = without_optional(declared);
  switch (argument.kind) {
    case Kind::none:
      if (type->kind() == c10::TypeKind::DeviceObjType) return device;
      return declared->kind() == c10::TypeKind::TensorType ? c10::IValue(at::Tensor()) : c10::IValue();
    case Kind::value:
      return value(argument.value);
    case Kind::boolean:
      return convert_number(argument.boolean, type->kind());
    case Kind::integer:
      return convert_number(argument.integer.at(extent), type->kind());
    case Kind::real:
      return convert_number(argument.real, type->kind());
    case Kind::text:
      return argument.text;
    case Kind::dtype:
      return to_torch(argument.dtype);
    case Kind::list:
      break;
  }
  const auto* list_type = type->castRaw<c10::ListType>();
  if (list_type == nullptr) throw std::runtime_error(fmt::format("a list stands for {}", declared->str()));
  c10::impl::GenericList list(list_type->getElementType());
  list.reserve(argument.list.size());
  for (const Argument& item : argument.list) {
    list.push_back(convert(item, list_type->getElementType(), extent, device, value));
  }
  return list;
}

}  // namespace

c10::IValue to_ivalue(const Argument& argument, const c10::Argument& declared, const Extent& extent,
                      c10::Device device, const std::function<at::Tensor(int)>& value) {
  return convert(argument, declared.type(), extent, device, value);
}

}  // namespace baton
