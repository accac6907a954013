#include "runtime/engine/optim/traced_update.h"

#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <ranges>

#include "runtime/base/error/user_error.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using c10::IValue;
using nlohmann::json;

/// The values so far: the weight, its gradient, the state, and then each result.
struct Frame {
  std::vector<IValue> values;
  OptimizerState& state;
  const Hyperparameters& group;
  c10::Device device;
};

using Operand = std::function<IValue(const Frame&)>;
using Operation = std::function<void(Frame&)>;

double number_in(const IValue& value) { return value.toScalar().toDouble(); }

c10::ScalarType type_named(const json& name) {
  return to_torch(dtype_named(name.get<std::string>()).value());
}

IValue literal(const json& given) {
  if (given.is_null()) return {};
  if (given.is_boolean()) return given.get<bool>();
  if (given.is_number_integer()) return given.get<std::int64_t>();
  if (given.is_number()) return given.get<double>();
  if (given.is_string()) return given.get<std::string>();
  if (given.contains("dtype")) return type_named(given.at("dtype"));
  return std::stod(given.at("float").get<std::string>());
}

Operand operand_of(const json& given) {
  if (given.contains("value"))
    return
        [index = given.at("value").get<std::size_t>()](const Frame& frame) { return frame.values.at(index); };
  return [constant = literal(given)](const Frame& /*frame*/) { return constant; };
}

/// Converts as Python's bindings do.
Operand operand_of(const json& given, const c10::TypePtr& type) {
  if (const auto optional = type->cast<c10::OptionalType>()) {
    const c10::TypePtr& element = optional->getElementType();
    return given.is_null() && element->kind() != c10::TypeKind::DeviceObjType ? operand_of(given)
                                                                              : operand_of(given, element);
  }
  if (type->kind() == c10::TypeKind::DeviceObjType) return [](const Frame& frame) { return frame.device; };
  if (const auto list = type->cast<c10::ListType>()) {
    std::vector<Operand> items;
    for (const json& item : given) items.push_back(operand_of(item, list->getElementType()));
    return [items, element = list->getElementType()](const Frame& frame) {
      c10::impl::GenericList result(element);
      for (const Operand& item : items) result.push_back(item(frame));
      return result;
    };
  }
  return [plain = operand_of(given), kind = type->kind()](const Frame& frame) -> IValue {
    IValue value = plain(frame);
    if (kind == c10::TypeKind::TensorType && !value.isTensor())
      return at::native::wrapped_scalar_tensor(value.toScalar());
    if (kind == c10::TypeKind::FloatType) return number_in(value);
    return value;
  };
}

Operation aten_call(const std::string& name, const json& arguments) {
  const std::size_t dot = name.find('.');
  const c10::OperatorHandle handle = c10::Dispatcher::singleton().findSchemaOrThrow(
      name.substr(0, dot).c_str(), dot == std::string::npos ? "" : name.substr(dot + 1).c_str());
  std::vector<Operand> operands;
  for (const c10::Argument& formal : handle.schema().arguments())
    operands.push_back(operand_of(arguments.at(operands.size()), formal.type()));
  return [handle, operands](Frame& frame) {
    torch::jit::Stack stack;
    for (const Operand& operand : operands) stack.push_back(operand(frame));
    handle.callBoxed(stack);
    for (const IValue& result : stack) {
      std::ranges::copy(result.isList() ? result.toListRef() : c10::ArrayRef(result),
                        std::back_inserter(frame.values));
    }
  };
}

/// Python's arithmetic on numbers.
Operation number_call(const std::string& name, const json& arguments) {
  static const std::map<std::string, double (*)(double, double)> functions = {
      {"add", [](double x, double y) { return x + y; }},
      {"sub", [](double x, double y) { return x - y; }},
      {"mul", [](double x, double y) { return x * y; }},
      {"truediv", [](double x, double y) { return x / y; }},
      {"floordiv", [](double x, double y) { return std::floor(x / y); }},
      {"mod", [](double x, double y) { return x - (y * std::floor(x / y)); }},
      {"pow", [](double x, double y) { return std::pow(x, y); }},
      {"lt", [](double x, double y) { return x < y ? 1.0 : 0.0; }},
      {"le", [](double x, double y) { return x <= y ? 1.0 : 0.0; }},
      {"gt", [](double x, double y) { return x > y ? 1.0 : 0.0; }},
      {"ge", [](double x, double y) { return x >= y ? 1.0 : 0.0; }},
      {"eq", [](double x, double y) { return x == y ? 1.0 : 0.0; }},
      {"ne", [](double x, double y) { return x != y ? 1.0 : 0.0; }},
      {"abs", [](double x, double) { return std::abs(x); }},
      {"sqrt", [](double x, double) { return std::sqrt(x); }},
      {"exp", [](double x, double) { return std::exp(x); }},
      {"log", [](double x, double) { return std::log(x); }},
      {"cos", [](double x, double) { return std::cos(x); }},
      {"sin", [](double x, double) { return std::sin(x); }},
      {"tanh", [](double x, double) { return std::tanh(x); }}};
  return [function = functions.at(name), first = operand_of(arguments.front()),
          second = operand_of(arguments.back())](Frame& frame) {
    frame.values.emplace_back(function(number_in(first(frame)), number_in(second(frame))));
  };
}

Operation constant(const json& arguments) {
  std::vector<double> elements;
  for (const json& element : arguments.at(0)) elements.push_back(number_in(literal(element)));
  const at::Tensor tensor = at::tensor(elements, at::kDouble)
                                .view(arguments.at(1).get<std::vector<std::int64_t>>())
                                .to(literal(arguments.at(2)).toScalarType());
  return [tensor](Frame& frame) { frame.values.emplace_back(tensor.to(frame.device).clone()); };
}

Operation returning(const json& instruction) {
  std::map<std::string, Operand> entries;
  for (const auto& [name, entry] : instruction.at("state").items()) entries[name] = operand_of(entry);
  return [entries, updated = operand_of(instruction.at("arguments").at(0))](Frame& frame) {
    const at::Tensor& weight = frame.values[0].toTensor();
    frame.state.clear();
    for (const auto& [name, entry] : entries) {
      const IValue value = entry(frame);
      const at::Tensor tensor =
          value.isTensor() ? value.toTensor() : at::scalar_tensor(value.toScalar(), at::kDouble);
      // The next step uses the memory of both again.
      const bool is_borrowed = tensor.is_alias_of(weight) || tensor.is_alias_of(frame.values[1].toTensor());
      frame.state[name] = is_borrowed ? tensor.clone(at::MemoryFormat::Contiguous) : tensor.contiguous();
    }
    if (const at::Tensor result = updated(frame).toTensor(); !result.is_same(weight)) weight.copy_(result);
  };
}

Operation block_of(const json& instructions);

Operation operation_of(const json& instruction) {
  const std::string name = instruction.at("op");
  const json& arguments = instruction.at("arguments");
  if (name.starts_with("aten::")) return aten_call(name, arguments);
  if (name == "constant") return constant(arguments);
  if (name == "return") return returning(instruction);
  if (name == "hyperparameter") {
    return [key = arguments.at(0).get<std::string>()](Frame& frame) {
      frame.values.emplace_back(frame.group.at(key));
    };
  }
  if (name == "raise") {
    return [text = arguments.at(0).get<std::string>()](Frame& /*frame*/) {
      throw UserError("the optimizer's step() raises " + text, "check its hyperparameters");
    };
  }
  if (name != "if") return number_call(name, arguments);
  return [condition = operand_of(arguments.at(0)), then = block_of(instruction.at("then")),
          otherwise = block_of(instruction.at("else"))](Frame& frame) {
    (number_in(condition(frame)) != 0 ? then : otherwise)(frame);
  };
}

Operation block_of(const json& instructions) {
  std::vector<Operation> operations;
  for (const json& instruction : instructions) operations.push_back(operation_of(instruction));
  return [operations](Frame& frame) {
    for (const Operation& operation : operations) operation(frame);
  };
}

}  // namespace

UpdateFunction traced_update(const json& description) {
  std::map<std::vector<std::string>, Operation> variants;
  for (const json& variant : description.at("variants"))
    variants[variant.at("state").get<std::vector<std::string>>()] = block_of(variant.at("body"));
  const auto apply = [variants, type = type_named(description.at("dtype"))](
                         const at::Tensor& weight, const at::Tensor& gradient, OptimizerState& state,
                         const Hyperparameters& group) {
    const auto names = std::views::keys(state);
    const auto variant = variants.find({names.begin(), names.end()});
    if (variant == variants.end()) {
      throw UserError(fmt::format("the optimizer has no step for the state [{}]", fmt::join(names, ", ")),
                      "go on with the optimizer that made this state, and with its options");
    }
    // Only a weight without a master is of another type.
    const at::Tensor master = weight.to(type);
    Frame frame{{master, gradient.to(type)}, state, group, weight.device()};
    for (const at::Tensor& entry : std::views::values(state))
      frame.values.emplace_back(entry.to(frame.device));
    variant->second(frame);
    if (!master.is_same(weight)) weight.copy_(master);
  };
  return {.is_elementwise = description.at("elementwise"), .apply = apply};
}

}  // namespace baton
