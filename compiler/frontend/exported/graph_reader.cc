#include "compiler/frontend/exported/graph_reader.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>
#include <set>
#include <unordered_map>

#include "compiler/frontend/exported/archive.h"
#include "compiler/frontend/provenance/place.h"

namespace baton::exported {
namespace {

using nlohmann::json;

constexpr int deepest_nesting = 32;
constexpr std::string_view operator_prefix = "torch.ops.";

/// The schema writes a union as an object with one key.
std::pair<const std::string&, const json&> alternative(const json& value) {
  TORCH_CHECK(value.is_object() && value.size() == 1, "an argument is not an object with one key");
  return {value.begin().key(), value.begin().value()};
}

/// Infinities and NaN are written as strings.
double real_of(const json& number) {
  return number.is_string() ? std::stod(number.get<std::string>()) : number.get<double>();
}

c10::IValue literal_of(const std::string& tag, const json& value) {
  if (tag == "as_none") return {};
  if (tag == "as_int") return value.get<std::int64_t>();
  if (tag == "as_float") return real_of(value);
  if (tag == "as_bool") return value.get<bool>();
  if (tag == "as_string") return value.get<std::string>();
  if (tag == "as_strings") return value.get<std::vector<std::string>>();
  if (tag == "as_complex") return c10::complex<double>(real_of(value.at("real")), real_of(value.at("imag")));
  if (tag == "as_scalar_type") return scalar_type_of(value);
  // The graph is traced on the CPU, wherever it was exported and wherever it will train.
  if (tag == "as_device") return c10::Device(c10::kCPU);
  if (tag == "as_layout" && value == 7) return c10::kStrided;
  TORCH_CHECK(tag == "as_memory_format", "Baton cannot read an argument of the kind ", tag);
  constexpr std::array formats = {c10::MemoryFormat::Contiguous, c10::MemoryFormat::ChannelsLast,
                                  c10::MemoryFormat::ChannelsLast3d, c10::MemoryFormat::Preserve};
  return formats.at(value.get<std::size_t>() - 1);
}

Place place_of(const json& metadata) {
  // Entries are `key,path,class`, from the root inwards.
  const std::string stack = metadata.value("nn_module_stack", "");
  const std::string entry = stack.substr(stack.rfind(';') + 1);
  const auto last = entry.rfind(',');
  auto first = entry.find(',');
  // A key may hold the commas of a slice, each followed by a space.
  while (first < last && entry[first + 1] == ' ') first = entry.find(',', first + 1);
  return exported_place(first < last ? entry.substr(first + 1, last - first - 1) : "",
                        metadata.value("stack_trace", ""));
}

/// Only the reentrant kind has an autograd.Function, and so a `forward`.
bool is_in_reentrant_checkpoint(std::string_view trace) {
  const std::size_t frame = trace.rfind("checkpoint.py\", line ");
  return frame != std::string_view::npos &&
         trace.substr(0, trace.find('\n', frame)).ends_with("in forward") &&
         trace.find("run_function(", frame) != std::string_view::npos;
}

/// A default export keeps only the frames that are named `forward`. One that belongs to no module on the
/// stack, and that its caller does not name, is an autograd.Function's.
bool is_in_autograd_function(const json& metadata) {
  const std::string trace = metadata.value("stack_trace", "");
  const std::string modules = metadata.value("nn_module_stack", "");
  if (trace.find("/_dynamo/") != std::string::npos)
    return trace.find("/autograd_function.py") != std::string::npos;
  if (calls_apply(trace)) return true;
  // A module that is made on the spot, such as a loss or an activation, is on no stack.
  const std::size_t innermost = trace.rfind("File \"");
  const auto ends_in = [&](const char* path) { return trace.find(path, innermost) != std::string::npos; };
  if (modules.empty() || ends_in("/torch/") || ends_in("/transformers/activations.py")) return false;
  const auto count = [&](std::string_view text) {
    std::ptrdiff_t found = 0;
    for (auto at = trace.find(text); at != std::string::npos; at = trace.find(text, at + 1)) ++found;
    return found;
  };
  return count(", in forward\n") - count("forward(") > std::ranges::count(modules, ';') + 1;
}

/// `aten.add.Tensor` is the overload `Tensor` of `aten::add`.
std::optional<c10::OperatorHandle> find_operator(const std::string& name) {
  const auto first = name.find('.');
  const auto last = name.rfind('.');
  if (first == last) return std::nullopt;
  const std::string overload = name.substr(last + 1);
  return c10::Dispatcher::singleton().findSchema(
      {name.substr(0, first) + "::" + name.substr(first + 1, last - first - 1),
       overload == "default" ? "" : overload});
}

/// Checks and annotations that compute nothing.
bool is_annotation(const std::string& name) {
  constexpr std::array prefixes = {"aten._assert_tensor_metadata.", "aten._assert_async.",
                                   "aten.sym_constrain_range", "profiler."};
  return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

void mark_slots(const Operand& operand, std::set<Slot>& slots) {
  if (operand.slot != no_slot) slots.insert(operand.slot);
  for (const Operand& item : operand.items) mark_slots(item, slots);
}

bool reads_element(const Node& node) {
  return node.op && (node.op->schema().name() == "aten::item" ||
                     node.op->schema().name() == "aten::_local_scalar_dense");
}

/// An assertion on the contents of a tensor changes no result, and the tracer has no contents to show it.
void drop_assertions_on_data(Graph& graph) {
  std::set<Slot> from_data;
  std::vector<bool> droppable;
  for (const Node& node : graph.nodes) {
    const bool scalar = node.kind == Node::Kind::arithmetic || node.kind == Node::Kind::assertion;
    const auto is_from_data = [&](const Operand& operand) { return from_data.contains(operand.slot); };
    droppable.push_back(reads_element(node) || (scalar && std::ranges::any_of(node.operands, is_from_data)));
    if (droppable.back()) from_data.insert(node.results.begin(), node.results.end());
  }
  std::set<Slot> used;
  for (const Operand& output : graph.outputs) mark_slots(output, used);
  std::vector<Node> kept;
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    Node& node = graph.nodes[i];
    if (droppable[i] && std::ranges::none_of(node.results, [&](Slot s) { return used.contains(s); }))
      continue;
    for (const Operand& operand : node.operands) mark_slots(operand, used);
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

/// The export names a size that depends on the data `u0`, `u1` and so on. The tracer makes up those.
bool is_about_selection(const Node& node) {
  static const std::regex symbol(R"(\bu\d+\b)");
  return node.kind == Node::Kind::assertion && node.operands.size() > 1 &&
         node.operands[1].literal.isString() &&
         std::regex_search(node.operands[1].literal.toStringRef().substr(0, 1024), symbol);
}

class GraphReader {
 public:
  GraphReader(UnsupportedOperators& unsupported, int depth) : unsupported_(unsupported), depth_(depth) {
    TORCH_CHECK(depth <= deepest_nesting, "graphs are nested more than ", deepest_nesting, " deep");
  }

  Graph read(const json& source) {
    Graph graph;
    for (const json& input : source.at("inputs")) define(input, graph.inputs);
    for (const json& node : source.at("nodes")) read_node(node, graph.nodes);
    for (const json& output : source.at("outputs")) graph.outputs.push_back(operand_of(output));
    graph.slot_count = slot_count_;
    drop_assertions_on_data(graph);
    return graph;
  }

 private:
  Slot new_slot(const json& name) { return slots_[name.get<std::string>()] = slot_count_++; }

  void define(const json& argument, std::vector<Slot>& slots) {
    const auto [tag, value] = alternative(argument);
    const auto define_one = [&](const json& one) {
      const char* key = one.contains("name") ? "name" : "as_name";
      slots.push_back(one.contains(key) ? new_slot(one.at(key)) : no_slot);
    };
    if (tag == "as_tensors" || tag == "as_sym_ints") {
      std::ranges::for_each(value, define_one);
    } else {
      define_one(value);
    }
  }

  Operand value_named(const json& name) const {
    const auto found = slots_.find(name.get<std::string>());
    TORCH_CHECK(found != slots_.end(), "the value ", name.get<std::string>(),
                " is used before it is computed");
    return {.kind = Operand::Kind::value, .slot = found->second};
  }

  Operand element_of(const std::string& tag, const json& value) const {
    if (tag == "as_tensor") return value_named(value.at("name"));
    if (!tag.starts_with("as_sym_") && tag != "as_optional_tensor")
      return {.literal = literal_of(tag, value)};
    const auto [inner_tag, inner] = alternative(value);
    if (inner_tag == "as_name") return value_named(inner);
    if (inner_tag == "as_tensor") return value_named(inner.at("name"));
    return {.literal = literal_of(inner_tag, inner)};
  }

  Operand operand_of(const json& argument) const {
    using enum Operand::Kind;
    static const std::map<std::string, Operand::Kind> lists = {
        {"as_tensors", tensors}, {"as_optional_tensors", optional_tensors},
        {"as_ints", integers},   {"as_sym_ints", integers},
        {"as_floats", reals},    {"as_sym_floats", reals},
        {"as_bools", booleans},  {"as_sym_bools", booleans}};
    const auto [tag, content] = alternative(argument);
    const auto list = lists.find(tag);
    if (list == lists.end()) return element_of(tag, content);
    Operand operand{.kind = list->second};
    for (const json& item : content) operand.items.push_back(element_of(tag.substr(0, tag.size() - 1), item));
    return operand;
  }

  std::vector<Operand> operands_by_schema(const c10::FunctionSchema& schema, const json& inputs) const {
    std::vector<Operand> operands;
    for (const c10::Argument& formal : schema.arguments()) {
      const auto given =
          std::ranges::find_if(inputs, [&](const json& input) { return input.at("name") == formal.name(); });
      if (given != inputs.end()) {
        operands.push_back(operand_of(given->at("arg")));
      } else {
        const std::optional<c10::IValue>& fallback = formal.default_value();
        TORCH_CHECK(fallback.has_value(), schema.name(), " lacks its argument ", formal.name());
        operands.push_back({.literal = *fallback});
      }
    }
    return operands;
  }

  void read_in_order(const json& inputs, Node& node) const {
    for (const json& input : inputs) {
      const auto [tag, value] = alternative(input.at("arg"));
      if (tag == "as_graph") {
        node.bodies.push_back(GraphReader(unsupported_, depth_ + 1).read(value.at("graph")));
      } else {
        node.operands.push_back(operand_of(input.at("arg")));
      }
    }
  }

  void read_node(const json& source, std::vector<Node>& nodes) {
    static const std::map<std::string, Node::Kind> special = {
        {"aten._assert_scalar.default", Node::Kind::assertion},
        {"pippy._pipe_split.default", Node::Kind::cut},
        {"higher_order.wrap_with_set_grad_enabled", Node::Kind::grad_mode},
        {"higher_order.wrap_with_autocast", Node::Kind::autocast},
        {"higher_order.cond", Node::Kind::branch}};
    std::string name = source.at("target");
    if (name.starts_with(operator_prefix)) name.erase(0, operator_prefix.size());
    if (is_annotation(name)) return;

    Node node{.arithmetic = find_arithmetic(name), .place = place_of(source.at("metadata"))};
    node.is_reentrant = is_in_reentrant_checkpoint(source.at("metadata").value("stack_trace", ""));
    node.is_in_function = !node.is_reentrant && is_in_autograd_function(source.at("metadata"));
    if (const auto found = special.find(name); found != special.end() || node.arithmetic != nullptr) {
      node.kind = node.arithmetic != nullptr ? Node::Kind::arithmetic : found->second;
      read_in_order(source.at("inputs"), node);
    } else if (node.op = find_operator(name); node.op) {
      node.operands = operands_by_schema(node.op->schema(), source.at("inputs"));
    } else {
      unsupported_.add(name, node.place);
    }
    // That is what autograd makes of a Function that returns its input.
    if (name == "aten.view_as.default" && node.operands[0].slot == node.operands[1].slot)
      node.is_in_function = !node.is_reentrant;
    if (is_about_selection(node)) return;
    for (const json& output : source.at("outputs")) define(output, node.results);
    nodes.push_back(std::move(node));
  }

  UnsupportedOperators& unsupported_;
  int depth_;
  int slot_count_ = 0;
  std::unordered_map<std::string, Slot> slots_;
};

}  // namespace

std::set<Slot> Graph::read_slots() const {
  std::set<Slot> slots;
  for (const Operand& output : outputs) mark_slots(output, slots);
  for (const Node& node : nodes) {
    for (const Operand& operand : node.operands) mark_slots(operand, slots);
  }
  return slots;
}

Graph read_graph(const json& graph, UnsupportedOperators& unsupported) {
  return GraphReader(unsupported, 0).read(graph);
}

}  // namespace baton::exported
