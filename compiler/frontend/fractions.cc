#include "compiler/frontend/fractions.h"

#include <ATen/ATen.h>
#include <ATen/OpMathType.h>

namespace baton {

void Fractions::compute(std::string_view operation, std::span<const Key> keys,
                        std::span<const c10::IValue> operands, Key result) {
  using Tensors = std::vector<at::Tensor>;
  static const std::map<std::string_view, at::Tensor (*)(const Tensors&)> rules = {
      {"add", [](const Tensors& x) { return x.at(0) + x.at(1); }},
      {"sub", [](const Tensors& x) { return x.at(0) - x.at(1); }},
      {"mul", [](const Tensors& x) { return x.at(0) * x.at(1); }},
      {"div", [](const Tensors& x) { return x.at(0) / x.at(1); }},
      {"pow", [](const Tensors& x) { return x.at(0).pow(x.at(1)); }},
      {"max", [](const Tensors& x) { return x.at(0).maximum(x.at(1)); }},
      {"min", [](const Tensors& x) { return x.at(0).minimum(x.at(1)); }},
      {"neg", [](const Tensors& x) { return -x.at(0); }},
      {"sqrt", [](const Tensors& x) { return x.at(0).sqrt(); }},
      {"log", [](const Tensors& x) { return x.at(0).log(); }},
      {"Float", [](const Tensors& x) { return x.at(0); }}};
  tensors_.erase(result);
  bool is_fraction = operation == "div" || operation == "sqrt" || operation == "log";
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const c10::IValue& number = operands[index];
    if (!number.isInt() && !number.isDouble()) return;
    is_fraction |=
        tensors_.contains(keys[index]) || (number.isDouble() && std::fmod(number.toDouble(), 1) != 0);
  }
  if (!is_fraction || !rules.contains(operation) || (operation == "log" && operands.size() > 1)) return;
  Tensors tensors;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const auto known = tensors_.find(keys[index]);
    tensors.push_back(known != tensors_.end() ? known->second
                                              : at::scalar_tensor(operands[index].toScalar(), at::kDouble));
  }
  tensors_[result] = rules.at(operation)(tensors);
}

at::Tensor Fractions::beside(const c10::IValue& first, Key key) const {
  const auto found = tensors_.find(key);
  if (found == tensors_.end() || !first.isTensor() || !first.toTensor().is_floating_point()) return {};
  return found->second.to(first.toTensor().dim() > 0 ? at::toOpMathType(first.toTensor().scalar_type())
                                                     : first.toTensor().scalar_type());
}

}  // namespace baton
