#include "compiler/frontend/torchscript/interpreter.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>

#include "compiler/frontend/fractions.h"
#include "compiler/frontend/provenance/place.h"
#include "compiler/frontend/torchscript/source_line.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

namespace jit = torch::jit;
namespace prim = c10::prim;
using jit::Stack;

/// Far beyond any model that is trained, and soon enough for a loop that never ends.
constexpr std::int64_t kMostIterations = 1'000'000;

c10::IValue with_tensors_cloned(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() ? value.toTensor().clone() : value;
  if (value.isTuple()) {
    Stack items;
    for (const c10::IValue& item : value.toTupleRef().elements()) items.push_back(with_tensors_cloned(item));
    return c10::ivalue::Tuple::createNamed(std::move(items), value.toTupleRef().type());
  }
  if (value.isList()) {
    const c10::impl::GenericList items(value.toList().elementType());
    for (const c10::IValue& item : value.toListRef()) items.push_back(with_tensors_cloned(item));
    return items;
  }
  if (!value.isGenericDict()) return value;
  const c10::impl::GenericDict entries = value.toGenericDict().copy();
  for (const auto& entry : entries) entry.setValue(with_tensors_cloned(entry.value()));
  return entries;
}

/// Evaluation turns off dropout and batch statistics by itself.
bool is_known_to_evaluation(const c10::ivalue::Object& module) {
  const std::string name = module.name();
  return std::ranges::any_of(std::array{"dropout.", "batchnorm.", "activation.", "transformer.", "rnn."},
                             [&](const char* file) {
                               return name.starts_with(std::string("__torch__.torch.nn.modules.") + file) &&
                                      !name.ends_with("RReLU");
                             });
}

/// Gives the node's result, if it multiplies or divides a tensor by one.
at::Tensor follow_fractions(const jit::Node& node, const Stack& operands, Fractions& fractions) {
  if (node.outputs().size() != 1) return {};
  const auto key_of = [](const jit::Value* value) { return static_cast<Fractions::Key>(value->unique()); };
  const auto keys = c10::fmap(node.inputs(), key_of);
  fractions.compute(node.kind().toUnqualString(), keys, operands, key_of(node.output()));
  if (operands.size() != 2 || (node.kind() != c10::aten::mul && node.kind() != c10::aten::div)) return {};
  const at::Tensor fraction = fractions.beside(operands[0], keys[1]);
  if (!fraction.defined()) return {};
  return node.kind() == c10::aten::mul ? operands[0].toTensor().mul(fraction)
                                       : operands[0].toTensor().div(fraction);
}

class Interpreter {
 public:
  Interpreter(const ModulePaths& paths, RunObserver& observer) : paths_(paths), observer_(observer) {}
  Interpreter(const Interpreter&) = delete;

  ~Interpreter() {
    for (const auto& [attribute, original] : originals_) attribute.first->setSlot(attribute.second, original);
  }

  Stack call(jit::Function& function, Stack arguments, Place place) {
    if (!function.isGraphFunction()) {
      function.run(arguments);
      return arguments;
    }
    if (!arguments.empty() && arguments[0].isObject()) {
      const auto path = paths_.find(&arguments[0].toObjectRef());
      if (path != paths_.end()) place.module = path->second;
    }
    function.ensure_defined();
    Frame frame{.place = std::move(place)};
    return run(*jit::toGraphFunction(function).graph()->block(), arguments, frame);
  }

  /// `self.buffer = value` must outlast the step like an update in place. A new value may be another
  /// buffer's old one, so all are copied first.
  void store_assigned_buffers(c10::IValue& result) {
    std::vector<std::pair<at::Tensor, at::Tensor>> assignments;
    for (const auto& [attribute, original] : originals_) {
      const auto& [object, slot] = attribute;
      const c10::IValue& now = object->getSlot(slot);
      if (object->type()->is_buffer(slot) && original.isTensor() && now.isTensor() && !now.is(original)) {
        assignments.emplace_back(original.toTensor(), now.toTensor().detach().clone());
      }
    }
    if (assignments.empty()) return;
    // It may hold a buffer's old value, or a view of that.
    result = with_tensors_cloned(result);
    const at::NoGradGuard no_grad;
    for (const auto& [buffer, value] : assignments) buffer.copy_(value);
  }

  bool asks_for_mode() const { return asks_for_mode_; }

 private:
  using Attribute = std::pair<c10::ivalue::Object*, std::size_t>;
  struct Frame {
    Place place;
    std::unordered_map<const jit::Value*, c10::IValue> values;
    /// The objects of the open `with` statements.
    Stack contexts;
    Fractions fractions;
  };

  Stack run(const jit::Block& block, const Stack& arguments, Frame& frame) {
    const auto bind = [&](at::ArrayRef<const jit::Value*> names, const Stack& values) {
      for (std::size_t index = 0; index < names.size(); ++index)
        frame.values[names[index]] = values.at(index);
    };
    const auto look_up = [&](at::ArrayRef<const jit::Value*> names) {
      Stack values;
      for (const jit::Value* name : names) values.push_back(frame.values.at(name));
      return values;
    };
    bind(block.inputs(), arguments);
    for (const jit::Node* node : block.nodes())
      bind(node->outputs(), run(*node, look_up(node->inputs()), frame));
    return look_up(block.outputs());
  }

  Place place_of(const jit::Node& node, const Frame& frame) {
    Place place = source_line(node.sourceRange());
    if (place.file.empty()) return frame.place;
    place.module = frame.place.module;
    return place;
  }

  Stack call_method(const std::string& name, const Stack& arguments, const Place& place) {
    return call(arguments[0].toObjectRef().type()->getMethod(name), arguments, place);
  }

  Stack loop(const jit::Node& node, const Stack& operands, Frame& frame) {
    const std::int64_t most = operands[0].toInt();
    Stack state(operands.begin() + 1, operands.end());
    for (std::int64_t iteration = 0; iteration < most && state[0].toBool(); ++iteration) {
      TORCH_CHECK(iteration < kMostIterations, "a loop has not ended after ", kMostIterations, " iterations");
      state[0] = iteration;
      state = run(*node.blocks()[0], state, frame);
    }
    return {state.begin() + 1, state.end()};
  }

  c10::IValue get_attribute(c10::ivalue::Object& object, const std::string& name) {
    const Attribute attribute(&object, object.type()->getAttributeSlot(name));
    if (!originals_.contains(attribute)) read_.insert(attribute);
    if (name == "training" && object.getSlot(attribute.second) == true && !is_known_to_evaluation(object))
      asks_for_mode_ = true;
    return object.getSlot(attribute.second);
  }

  void set_attribute(c10::ivalue::Object& object, const std::string& name, const c10::IValue& value,
                     const Place& place) {
    const Attribute attribute(&object, object.type()->getAttributeSlot(name));
    if (paths_.contains(&object)) {
      const c10::IValue& old = object.getSlot(attribute.second);
      if (read_.contains(attribute) && !object.type()->is_buffer(attribute.second) && !old.is(value) &&
          (value.isTensor() || old != value)) {
        throw UserError(fmt::format("{} keeps state from step to step in the attribute '{}'",
                                    place_in_words(place), name),
                        "make it a tensor, and register it with register_buffer");
      }
      originals_.try_emplace(attribute, old);
    }
    object.setSlot(attribute.second, value);
  }

  static c10::IValue constant(const jit::Node& node) {
    if (node.output()->type()->kind() == c10::TypeKind::FunctionType) return {};
    c10::IValue value = jit::toIValue(node.output()).value();
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    if (was_python_float(*node.output(), value.toTensor()))
      return at::native::wrapped_scalar_tensor(value.toTensor().item());
    // The model may change its copy in place.
    return value.toTensor().detach().clone();
  }

  /// Saving a trace turns the 0.1 of `x * 0.1` into a float64 tensor, which would upcast the result.
  static bool was_python_float(const jit::Value& constant, const at::Tensor& contents) {
    const auto is_right_operand = [](const jit::Use& use) {
      const c10::Symbol kind = use.user->kind();
      return use.offset == 1 && (kind == c10::aten::add || kind == c10::aten::sub || kind == c10::aten::mul ||
                                 kind == c10::aten::div);
    };
    return contents.dim() == 0 && contents.scalar_type() == at::kDouble &&
           std::ranges::all_of(constant.uses(), is_right_operand);
  }

  /// For the nodes that have no operator, since their types decide what they do.
  static std::optional<Stack> run_on_containers(const jit::Node& node, const Stack& operands) {
    const auto type = [&] { return node.output()->type(); };
    switch (node.kind()) {
      case prim::TupleConstruct:
        if (!type()->expectRef<c10::TupleType>().name()) return Stack{c10::ivalue::Tuple::create(operands)};
        return Stack{c10::ivalue::Tuple::createNamed(operands, type())};
      case prim::ListConstruct: {
        // ATen knows a list of indices by the address of its type.
        const c10::TypePtr& index = c10::getTypePtr<std::optional<at::Tensor>>();
        const c10::impl::GenericList list(*type()->containedType(0) == *index ? index
                                                                              : type()->containedType(0));
        for (const c10::IValue& item : operands) list.push_back(item);
        return Stack{list};
      }
      case prim::DictConstruct: {
        const c10::impl::GenericDict dict(type()->containedType(0), type()->containedType(1));
        for (std::size_t key = 0; key < operands.size(); key += 2)
          dict.insert_or_assign(operands[key], operands[key + 1]);
        return Stack{dict};
      }
      case prim::ListUnpack:
        TORCH_CHECK(operands[0].toListRef().size() == node.outputs().size(), "expected ",
                    node.outputs().size(), " elements in a list, but found ", operands[0].toListRef().size());
        return operands[0].toListRef().vec();
      case prim::TupleSlice: {
        const auto* first = operands[0].toTupleRef().elements().begin();
        return Stack{c10::ivalue::Tuple::create(
            Stack(first + node.i(c10::attr::beg), first + node.i(c10::attr::end)))};
      }
      case prim::CreateObject: {
        const c10::ClassTypePtr made = type()->expect<c10::ClassType>();
        return Stack{c10::ivalue::Object::create(c10::StrongTypePtr(made->compilation_unit(), made),
                                                 made->numAttributes())};
      }
      case prim::isinstance:
        return Stack{std::ranges::any_of(node.tys(c10::attr::types), [&](const c10::TypePtr& wanted) {
          return operands[0].type()->isSubtypeOf(*wanted);
        })};
      default:
        return std::nullopt;
    }
  }

  Stack run(const jit::Node& node, Stack stack, Frame& frame) {
    switch (node.kind()) {
      case prim::Constant:
        return {constant(node)};
      case prim::GetAttr:
        return {get_attribute(*stack[0].toObject(), node.s(c10::attr::name))};
      case prim::SetAttr:
        set_attribute(*stack[0].toObject(), node.s(c10::attr::name), stack[1], place_of(node, frame));
        return {};
      case prim::If:
        return run(*node.blocks()[stack[0].toBool() ? 0 : 1], {}, frame);
      case prim::Loop:
        return loop(node, stack, frame);
      case prim::CallMethod:
        return call_method(node.s(c10::attr::name), stack, place_of(node, frame));
      case prim::CallFunction:
        return call(*node.input(0)->type()->expectRef<c10::FunctionType>().function(),
                    {stack.begin() + 1, stack.end()}, place_of(node, frame));
      case prim::Enter:
        frame.contexts.push_back(stack[0]);
        return call_method("__enter__", stack, frame.place);
      case prim::Exit:
        return call_method("__exit__", {jit::pop(frame.contexts), {}, {}, {}}, frame.place);
      case c10::aten::warn:
      case prim::Print:
        return {};
      default:
        break;
    }
    if (std::optional<Stack> results = run_on_containers(node, stack)) return *results;
    observer_.enter(place_of(node, frame));
    if (const at::Tensor scaled = follow_fractions(node, stack, frame.fractions); scaled.defined())
      return {scaled};
    // The operator makes its tensor without the dispatcher, where it would seem to last between steps.
    if (node.kind() == prim::NumToTensor)
      return {at::scalar_tensor(stack[0].toScalar(), stack[0].toScalar().type())};
    TORCH_CHECK(node.maybeOperator() != nullptr, "Baton does not run ", node.kind().toQualString());
    const jit::Operator& op = node.getOperator();
    if (op.hasOperation() && op.schema().is_vararg()) stack.emplace_back(std::ssize(stack));
    // Tracing drops no_grad, but only there could an operator with out= have taken a parameter.
    const bool has_out = std::ranges::any_of(op.schema().arguments(), &c10::Argument::is_out);
    // A guard around any other operator would undo the one that turns gradients off.
    std::optional<at::NoGradGuard> no_grad;
    if (has_out) no_grad.emplace();
    node.getOperation()(stack);
    return stack;
  }

  const ModulePaths& paths_;
  RunObserver& observer_;
  /// The attributes whose values from before this run were used.
  std::set<Attribute> read_;
  std::map<Attribute, c10::IValue> originals_;
  bool asks_for_mode_ = false;
};

}  // namespace

Interpreted interpret(jit::Function& function, const std::vector<c10::IValue>& arguments,
                      const ModulePaths& paths, RunObserver& observer) {
  Interpreter interpreter(paths, observer);
  c10::IValue result = interpreter.call(function, arguments, {}).at(0);
  interpreter.store_assigned_buffers(result);
  return {result, interpreter.asks_for_mode()};
}

}  // namespace baton
