#include "compiler/frontend/exported/interpreter.h"

#include <ATen/InferSize.h>
#include <ATen/ScalarOps.h>
#include <ATen/TensorUtils.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <set>
#include <span>

#include "compiler/frontend/fractions.h"
#include "compiler/frontend/provenance/place.h"
#include "runtime/base/error/user_error.h"

namespace baton::exported {
namespace {

using c10::IValue;
using Values = std::vector<IValue>;

IValue evaluate(const Operand& operand, const Values& slots);

template <typename Element>
IValue list_of(const Operand& operand, const Values& slots) {
  c10::List<Element> list;
  for (const Operand& item : operand.items) list.push_back(evaluate(item, slots).to<Element>());
  return list;
}

IValue evaluate(const Operand& operand, const Values& slots) {
  switch (operand.kind) {
    case Operand::Kind::literal:
      return operand.literal;
    case Operand::Kind::value:
      return slots[operand.slot];
    case Operand::Kind::tensors:
      return list_of<at::Tensor>(operand, slots);
    case Operand::Kind::optional_tensors:
      return list_of<std::optional<at::Tensor>>(operand, slots);
    case Operand::Kind::integers:
      return list_of<std::int64_t>(operand, slots);
    case Operand::Kind::reals:
      return list_of<double>(operand, slots);
    case Operand::Kind::booleans:
      return list_of<bool>(operand, slots);
  }
  return {};
}

Values evaluate(const std::vector<Operand>& operands, const Values& slots) {
  Values values;
  values.reserve(operands.size());
  for (const Operand& operand : operands) values.push_back(evaluate(operand, slots));
  return values;
}

/// Makes the conversions that Python's argument parser makes, since the file holds what the model wrote.
IValue convert(IValue value, const c10::Argument& formal) {
  if (value.isNone()) return value;
  c10::TypePtr type = formal.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  if (type->kind() == c10::TypeKind::TensorType && value.isScalar()) {
    return at::native::wrapped_scalar_tensor(value.toScalar());
  }
  if (type->kind() == c10::TypeKind::FloatType && value.isScalar()) return value.toScalar().toDouble();
  if (type->kind() == c10::TypeKind::BoolType && value.isInt()) return value.toInt() != 0;
  if (type->kind() == c10::TypeKind::IntType && value.isBool()) return value.toScalar().toLong();
  const auto list = type->cast<c10::ListType>();
  if (!list) return value;
  if (value.isInt()) return std::vector<std::int64_t>(formal.N().value_or(1), value.toInt());
  if (!value.isList() || *value.toList().elementType() == *list->getElementType()) return value;
  c10::impl::GenericList converted(list->getElementType());
  const bool reals = list->getElementType()->kind() == c10::TypeKind::FloatType;
  for (const IValue& item : value.toListRef()) converted.push_back(reals ? item.toScalar().toDouble() : item);
  return converted;
}

bool can_view(const at::Tensor& tensor, const std::vector<std::int64_t>& sizes) {
  return at::detail::computeStride(tensor.sizes(), tensor.strides(), at::infer_size(sizes, tensor.numel()))
      .has_value();
}

Values call(const c10::OperatorHandle& op, Values stack) {
  const c10::FunctionSchema& schema = op.schema();
  for (std::size_t i = 0; i < stack.size(); ++i)
    stack[i] = convert(std::move(stack[i]), schema.arguments()[i]);
  // The export drops a contiguous() that had nothing to do, but another kernel may give other strides.
  if (schema.name() == "aten::view" && stack[1].isIntList() &&
      !can_view(stack[0].toTensor(), stack[1].toIntVector())) {
    stack[0] = stack[0].toTensor().contiguous();
  }
  op.callBoxed(stack);
  return stack;
}

bool is_true(const IValue& condition) {
  return condition.isTensor() ? condition.toTensor().item<bool>() : condition.toScalar().toBool();
}

/// The operands from `first` on, with lists flattened.
Values flattened(const Values& values, std::size_t first = 0) {
  Values flat;
  for (std::size_t i = first; i < values.size(); ++i) {
    if (values[i].isList()) {
      std::ranges::copy(values[i].toListRef(), std::back_inserter(flat));
    } else {
      flat.push_back(values[i]);
    }
  }
  return flat;
}

Values run_with_autocast(const Node& node, const Values& operands, RunObserver& observer) {
  const bool was_enabled = at::autocast::is_autocast_enabled(at::kCPU);
  const at::ScalarType old_type = at::autocast::get_autocast_dtype(at::kCPU);
  const bool was_cached = at::autocast::is_autocast_cache_enabled();
  const auto restore = c10::make_scope_exit([&] {
    at::autocast::set_autocast_enabled(at::kCPU, was_enabled);
    at::autocast::set_autocast_dtype(at::kCPU, old_type);
    at::autocast::set_autocast_cache_enabled(was_cached);
  });
  const bool enabled = is_true(operands.at(2));
  if (enabled && operands[0].toStringRef() != "cpu") {
    throw UserError(
        fmt::format("{} turns autocast on for {}", place_in_words(node.place), operands[0].toStringRef()),
        "export the model without that autocast block, and pass --precision");
  }
  at::autocast::set_autocast_enabled(at::kCPU, enabled);
  if (enabled && !operands[1].isNone())
    at::autocast::set_autocast_dtype(at::kCPU, operands[1].toScalarType());
  // A cached cast would be missing from the next run's trace.
  at::autocast::set_autocast_cache_enabled(false);
  return run_graph(node.bodies.at(0), flattened(operands, 4), observer);
}

void refuse_lost_gradient(const Node& node, const Values& operands) {
  const auto wants_gradient = [](const IValue& value) {
    return value.isTensor() && value.toTensor().defined() && value.toTensor().requires_grad();
  };
  if (c10::GradMode::is_enabled() || std::ranges::none_of(operands, wants_gradient)) return;
  throw UserError(
      fmt::format("{} was exported within reentrant checkpointing, which leaves it no gradient",
                  place_in_words(node.place)),
      "export it without checkpointing, or with use_reentrant=False; --recompute saves that memory");
}

Values run_node(const Node& node, Values operands, RunObserver& observer) {
  if (node.is_reentrant) refuse_lost_gradient(node, operands);
  switch (node.kind) {
    case Node::Kind::call:
      return call(node.op.value(), std::move(operands));  // NOLINT(bugprone-unchecked-optional-access)
    case Node::Kind::arithmetic:
      return {node.arithmetic(operands)};
    case Node::Kind::assertion:
      TORCH_CHECK(is_true(operands.at(0)), operands.at(1).toStringRef());
      return {};
    case Node::Kind::cut:
      observer.cut();
      return {};
    case Node::Kind::grad_mode: {
      const c10::AutoGradMode mode(is_true(operands.at(0)));
      return run_graph(node.bodies.at(0), flattened(operands, 1), observer);
    }
    case Node::Kind::autocast:
      return run_with_autocast(node, operands, observer);
    case Node::Kind::branch:
      return run_graph(node.bodies.at(is_true(operands.at(0)) ? 0 : 1), flattened(operands, 1), observer);
  }
  return {};
}

/// The slots among a node's operands, with lists flattened.
std::vector<Slot> operand_slots(std::span<const Operand> operands) {
  std::vector<Slot> slots;
  for (const Operand& operand : operands) {
    if (operand.kind == Operand::Kind::literal || operand.kind == Operand::Kind::value) {
      slots.push_back(operand.slot);
    }
    for (const Operand& item : operand.items) slots.push_back(item.slot);
  }
  return slots;
}

bool body_writes_to(const Node& node, const std::set<Slot>& aliases) {
  const std::vector<Slot> passed = operand_slots(node.operands);
  for (const Graph& body : node.bodies) {
    // The inputs of a body are the last operands.
    for (std::size_t i = 1; i <= std::min(passed.size(), body.inputs.size()); ++i) {
      if (aliases.contains(passed[passed.size() - i]) &&
          writes_to(body, body.inputs[body.inputs.size() - i])) {
        return true;
      }
    }
  }
  return false;
}

void store(const std::vector<Slot>& where, const Values& values, Values& slots) {
  for (std::size_t i = 0; i < std::min(where.size(), values.size()); ++i) {
    if (where[i] != no_slot) slots[where[i]] = values[i];
  }
}

bool calls(const Node& node, std::string_view name) { return node.op && node.op->schema().name() == name; }

void follow_fractions(const Node& node, Values& operands, Fractions& fractions) {
  if (node.kind == Node::Kind::arithmetic && node.results.size() == 1 && node.results[0] != no_slot) {
    const auto slots = std::views::transform(node.operands, &Operand::slot);
    fractions.compute(aten_name_of(node.arithmetic), std::vector<Fractions::Key>(slots.begin(), slots.end()),
                      operands, node.results[0]);
  }
  for (std::size_t index = 1; node.op && index < operands.size(); ++index) {
    const at::Tensor fraction = fractions.beside(operands[0], node.operands[index].slot);
    if (!fraction.defined()) continue;
    const c10::Argument& formal = node.op->schema().arguments()[index];
    if (formal.type()->kind() == c10::TypeKind::TensorType) {
      operands[index] = fraction;
    } else if (formal.name() == "scale" && calls(node, "aten::scaled_dot_product_attention")) {
      operands[0] = operands[0].toTensor() * fraction;
      operands[index] = 1.0;
    }
  }
}

/// For LibTorch's autograd: runs the nodes from a custom gradient's placeholders up to itself again.
class CustomBackward final : public torch::autograd::Node {
 public:
  CustomBackward(std::span<const exported::Node> nodes, Values slots)
      : nodes_(nodes), slots_(std::move(slots)) {}

  torch::autograd::variable_list apply(
      torch::autograd::variable_list&& given) override {  // NOLINT(*-not-moved)
    const std::vector<Operand>& operands = nodes_.back().operands;
    const std::vector<Operand>& placeholders = operands.at(1).items;
    Values slots = slots_;
    RunObserver nobody;
    for (const exported::Node& node : nodes_.first(nodes_.size() - 1)) {
      const std::size_t number =
          std::ranges::find(placeholders, node.results.empty() ? no_slot : node.results[0], &Operand::slot) -
          placeholders.begin();
      const bool is_given = number < given.size() && given[number].defined();
      store(node.results,
            is_given ? Values{given[number].clone()}
                     : flattened(run_node(node, evaluate(node.operands, slots), nobody)),
            slots);
    }
    return evaluate(operands.at(3), slots).toTensorVector();
  }

 private:
  std::span<const exported::Node> nodes_;
  Values slots_;
};

/// `nodes` end with the custom gradient.
Values run_custom_gradient(std::span<const Node> nodes, const Values& slots) {
  const Node& node = nodes.back();
  const Values operands = evaluate(node.operands, slots);
  Values results;
  {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    results = flattened(call(node.op.value(), operands));  // NOLINT(bugprone-unchecked-optional-access)
  }
  const std::vector<at::Tensor> inputs = operands.at(2).toTensorVector();
  if (!torch::autograd::compute_requires_grad(at::TensorList(inputs))) return results;
  const auto first = std::ranges::find(nodes, std::vector{node.operands[1].items.at(0).slot}, &Node::results);
  TORCH_CHECK(first != nodes.end(), "a custom gradient lacks its placeholders");
  // Which smart pointer holds a node depends on PyTorch's version.
  const std::remove_cvref_t<decltype(at::Tensor().grad_fn())> backward(std::unique_ptr<torch::autograd::Node>(
      std::make_unique<CustomBackward>(std::span(first, nodes.end()), slots)));
  backward->set_next_edges(torch::autograd::collect_next_edges(inputs));
  for (const IValue& result : results) torch::autograd::set_history(result.toTensor(), backward);
  return results;
}

}  // namespace

Values run_graph(const Graph& graph, const Values& inputs, RunObserver& observer) {
  TORCH_CHECK(inputs.size() == graph.inputs.size(), "a graph with ", graph.inputs.size(), " inputs is given ",
              inputs.size());
  Values slots(graph.slot_count);
  store(graph.inputs, inputs, slots);
  Fractions fractions;
  for (const Node& node : graph.nodes) {
    observer.enter(node.place);
    Values operands = evaluate(node.operands, slots);
    follow_fractions(node, operands, fractions);
    const Values results = calls(node, "baton::custom_gradient")
                               ? run_custom_gradient({graph.nodes.data(), &node + 1}, slots)
                               : flattened(run_node(node, std::move(operands), observer));
    TORCH_CHECK(results.size() == node.results.size() || !node.op || node.op->schema().returns().empty(),
                node.op->schema().name(), " gives ", results.size(), " results here, and gave ",
                node.results.size(), " at the sizes of the export");
    store(node.results, results, slots);
  }
  return evaluate(graph.outputs, slots);
}

bool writes_to(const Graph& graph, Slot slot) {
  std::set<Slot> aliases = {slot};
  for (const Node& node : graph.nodes) {
    if (!node.bodies.empty() && body_writes_to(node, aliases)) return true;
    if (!node.op) continue;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const auto is_alias = [&](Slot given) { return given != no_slot && aliases.contains(given); };
      if (std::ranges::none_of(operand_slots({&node.operands[i], 1}), is_alias)) continue;
      const c10::Argument& formal = node.op->schema().arguments()[i];
      // The schemas of the normalisations do not say that they update their statistics.
      if (formal.name().starts_with("running_")) return true;
      if (formal.alias_info() == nullptr) continue;
      if (formal.alias_info()->isWrite()) return true;
      aliases.insert(node.results.begin(), node.results.end());
    }
  }
  return false;
}

}  // namespace baton::exported
