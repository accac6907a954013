#include "compiler/tracer/call.h"

#include "compiler/ir/arguments.h"

namespace baton::tracing {
namespace {

std::size_t index_of(const c10::FunctionSchema& schema, std::string_view name) {
  const std::optional<int> index = schema.argumentIndexWithName(name);
  if (!index) throw std::logic_error(fmt::format("{} has no argument '{}'", schema.name(), name));
  return *index;
}

c10::IValue replace_in(const c10::IValue& value,
                       const std::function<at::Tensor(const at::Tensor&)>& replace) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    return tensor.defined() && !is_wrapped_number(tensor) ? c10::IValue(replace(tensor)) : value;
  }
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(replace_in(item, replace));
  return list;
}

}  // namespace

Call Call::of(std::string_view callee, Stack arguments) {
  const c10::OperatorHandle op = ir::find_operator(callee).value();
  for (const c10::Argument& declared : op.schema().arguments() | std::views::drop(arguments.size())) {
    arguments.push_back(declared.default_value().value());
  }
  return {op, std::move(arguments)};
}

Call Call::pop(const c10::OperatorHandle& op, Stack& stack) {
  return {op, torch::jit::pop(stack, op.schema().arguments().size())};
}

std::string_view Call::family() const {
  const std::string_view name = schema().name();
  return name.starts_with("aten::") ? name.substr(6) : name;
}

bool Call::has(std::string_view name) const { return schema().argumentIndexWithName(name).has_value(); }

const c10::IValue& Call::operator[](std::string_view name) const {
  return arguments[index_of(schema(), name)];
}

c10::IValue& Call::operator[](std::string_view name) { return arguments[index_of(schema(), name)]; }

at::Tensor Call::tensor(std::string_view name) const {
  return has(name) && (*this)[name].isTensor() ? (*this)[name].toTensor() : at::Tensor();
}

std::vector<at::Tensor> Call::tensors() const {
  std::vector<at::Tensor> found = tensors_in(arguments);
  std::erase_if(found,
                [](const at::Tensor& tensor) { return !tensor.defined() || is_wrapped_number(tensor); });
  return found;
}

Call Call::with_tensors(const std::function<at::Tensor(const at::Tensor&)>& replace) const {
  return {op, tracing::with_tensors(arguments, replace)};
}

Stack Call::run() const {
  Stack stack = arguments;
  op.callBoxed(stack);
  return stack;
}

std::vector<at::Tensor> tensors_in(const Stack& stack) {
  std::vector<at::Tensor> found;
  for (const c10::IValue& value : stack) {
    if (value.isTensor()) found.push_back(value.toTensor());
    if (!value.isTensorList() && !value.isOptionalTensorList()) continue;
    for (const c10::IValue& item : value.toListRef()) {
      if (item.isTensor()) found.push_back(item.toTensor());
    }
  }
  return found;
}

Stack with_tensors(const Stack& stack, const std::function<at::Tensor(const at::Tensor&)>& replace) {
  Stack replaced;
  for (const c10::IValue& value : stack) replaced.push_back(replace_in(value, replace));
  return replaced;
}

bool is_wrapped_number(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl()->is_wrapped_number(); }

}  // namespace baton::tracing
