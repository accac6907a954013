#include "compiler/frontend/onnx/graph_reader.h"

#include <fmt/format.h>

#include <unordered_map>

#include "compiler/frontend/onnx/exporter_notes.h"
#include "compiler/frontend/onnx/interpreter.h"
#include "compiler/frontend/onnx/model_proto.h"
#include "compiler/frontend/onnx/tensors.h"
#include "compiler/frontend/provenance/place.h"

namespace baton::onnx_frontend {
namespace {

constexpr int deepest_nesting = 64;
constexpr int most_inlined_nodes = 1'000'000;

using Nodes = google::protobuf::RepeatedPtrField<onnx::NodeProto>;
using AttributeProtos = std::map<std::string, onnx::AttributeProto*>;

/// What a node can refer to. A nested graph sees the names around it, and a function does not.
struct Scope {
  const Scope* outer = nullptr;
  std::unordered_map<std::string, Slot> names;
  Opsets opsets;
  int depth = 0;
  /// Inside a function: the node that calls it, and the attributes that it is given.
  const Node* caller = nullptr;
  AttributeProtos arguments;

  Slot find(const std::string& name) const {
    if (name.empty()) return no_slot;
    if (const auto found = names.find(name); found != names.end()) return found->second;
    TORCH_CHECK(outer != nullptr, "the value ", name, " is used before it is computed");
    return outer->find(name);
  }
};

AttributeProtos resolved_attributes(onnx::NodeProto& node, const Scope& scope) {
  AttributeProtos attributes;
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.ref_attr_name().empty()) {
      attributes[attribute.name()] = &attribute;
    } else if (const auto given = scope.arguments.find(attribute.ref_attr_name());
               given != scope.arguments.end()) {
      attributes[attribute.name()] = given->second;
    }
  }
  return attributes;
}

class GraphReader {
 public:
  GraphReader(Graph& graph, const std::filesystem::path& file) : graph_(graph), tensors_(file) {}

  void read() {
    onnx::ModelProto& model = *graph_.proto;
    for (onnx::FunctionProto& function : *model.mutable_functions()) {
      functions_[{domain_of(function.domain()), function.name(), function.overload()}] = &function;
    }
    const std::string_view signature =
        metadata(model.graph().metadata_props(), "pkg.torch.export.ExportedProgram.graph_signature");
    graph_.declared = declared_state(signature);
    if (model.producer_name() == "pytorch") {
      graph_.producer = signature.empty() ? Producer::torch_legacy : Producer::torch_default;
    }
    for (const auto& output : model.graph().output()) graph_.output_names.push_back(output.name());
    graph_.body = read_body(*model.mutable_graph(), {.opsets = opsets_of(model.opset_import())});
    graph_.has_external_data = tensors_.found_external_data();
  }

 private:
  Slot define(const std::string& name, Scope& scope) {
    return name.empty() ? no_slot : scope.names[name] = graph_.slot_count++;
  }

  void store(const std::string& name, Stored::Form form, Tensor value, onnx::TensorProto* proto,
             Scope& scope) {
    TORCH_CHECK(!name.empty(), "a tensor has no name");
    const Slot slot = define(name, scope);
    if (form == Stored::Form::initializer) initializers_[slot] = value;
    graph_.stored.push_back({.file_name = name,
                             .name = name,
                             .form = form,
                             .slot = slot,
                             .value = std::move(value),
                             .proto = proto});
  }

  /// A function's tensors are met once for each call.
  Tensor take(onnx::TensorProto& proto) {
    Tensor& tensor = taken_[&proto];
    if (!tensor.defined()) tensor = tensors_.take(proto);
    return tensor;
  }

  Body read_body(onnx::GraphProto& source, Scope scope) {
    TORCH_CHECK(source.sparse_initializer().empty(), "Baton does not read sparse tensors");
    Body body;
    for (onnx::TensorProto& tensor : *source.mutable_initializer()) {
      store(tensor.name(), Stored::Form::initializer, take(tensor), &tensor, scope);
    }
    for (const onnx::ValueInfoProto& input : source.input()) {
      if (scope.names.contains(input.name())) continue;
      TORCH_CHECK(!input.name().empty(), "an input has no name");
      body.inputs.push_back(define(input.name(), scope));
      if (scope.depth == 0) graph_.inputs.push_back(declared_input(input));
    }
    read_nodes(*source.mutable_node(), scope, body.nodes);
    for (const onnx::ValueInfoProto& output : source.output())
      body.outputs.push_back(scope.find(output.name()));
    return body;
  }

  void read_nodes(Nodes& sources, Scope& scope, std::vector<Node>& nodes) {
    TORCH_CHECK(scope.depth <= deepest_nesting, "graphs and functions are nested more than ", deepest_nesting,
                " deep");
    for (onnx::NodeProto& source : sources) {
      TORCH_CHECK(scope.caller == nullptr || ++inlined_nodes_ <= most_inlined_nodes,
                  "its functions expand to more than ", most_inlined_nodes, " nodes");
      Node node = header_of(source, scope);
      const AttributeProtos attributes = resolved_attributes(source, scope);
      const auto function =
          functions_.find({domain_of(source.domain()), source.op_type(), source.overload()});
      if (function != functions_.end()) {
        inline_call(*function->second, source, node, attributes, scope, nodes);
      } else if (node.op == "Constant") {
        read_constant(source, attributes, scope);
      } else if (is_duplicate(source, node, scope)) {
        store(source.output(0), Stored::Form::duplicate, initializers_.at(node.inputs[0]).clone(), nullptr,
              scope);
      } else {
        read_operator(source, attributes, scope, node);
        nodes.push_back(std::move(node));
      }
    }
  }

  static Node header_of(const onnx::NodeProto& source, const Scope& scope) {
    const std::string domain = domain_of(source.domain());
    const auto opset = scope.opsets.find(domain);
    const auto note = [&](const char* key) { return metadata(source.metadata_props(), key); };
    Node node{.op = domain.empty() ? source.op_type() : domain + "." + source.op_type(),
              .name = source.name(),
              .opset = opset == scope.opsets.end() ? 0 : opset->second,
              .place = noted_place(note("pkg.torch.onnx.name_scopes"), note("pkg.torch.onnx.stack_trace")),
              .source = noted_call(note("pkg.torch.onnx.fx_node"))};
    node.source.is_in_function = calls_apply(note("pkg.torch.onnx.stack_trace"));
    if (scope.caller != nullptr) {
      std::tie(node.name, node.place, node.source) =
          std::tie(scope.caller->name, scope.caller->place, scope.caller->source);
    }
    for (const std::string& input : source.input()) node.inputs.push_back(scope.find(input));
    return node;
  }

  void inline_call(onnx::FunctionProto& function, const onnx::NodeProto& source, const Node& call,
                   const AttributeProtos& attributes, Scope& scope, std::vector<Node>& nodes) {
    TORCH_CHECK(
        source.input_size() <= function.input_size() && source.output_size() <= function.output_size(),
        "a call does not fit the function ", function.name());
    Scope inner{.opsets = opsets_of(function.opset_import()),
                .depth = scope.depth + 1,
                .caller = &call,
                .arguments = attributes};
    for (onnx::AttributeProto& fallback : *function.mutable_attribute_proto()) {
      inner.arguments.try_emplace(fallback.name(), &fallback);
    }
    for (int i = 0; i < function.input_size(); ++i) inner.names[function.input(i)] = call.input(i);
    read_nodes(*function.mutable_node(), inner, nodes);
    for (int i = 0; i < source.output_size(); ++i)
      scope.names[source.output(i)] = inner.find(function.output(i));
  }

  void read_constant(const onnx::NodeProto& source, const AttributeProtos& attributes, Scope& scope) {
    TORCH_CHECK(attributes.size() == 1 && source.output_size() == 1,
                "a Constant needs one value and one output");
    onnx::AttributeProto& given = *attributes.begin()->second;
    Tensor value;
    if (given.has_t()) value = take(*given.mutable_t());
    if (given.type() == onnx::AttributeProto::INT) value = at::full({}, given.i(), at::kLong);
    if (given.type() == onnx::AttributeProto::FLOAT) value = at::full({}, given.f(), at::kFloat);
    if (given.type() == onnx::AttributeProto::INTS)
      value = table_of({given.ints().begin(), given.ints().end()});
    if (given.type() == onnx::AttributeProto::FLOATS)
      value = table_of({given.floats().begin(), given.floats().end()}, at::kFloat);
    TORCH_CHECK(value.defined(), "the constant ", source.output(0), " is not a dense tensor of numbers");
    store(source.output(0), Stored::Form::literal, value, given.has_t() ? given.mutable_t() : nullptr, scope);
  }

  /// The Identity nodes that the model itself makes have the path of a module in their name.
  bool is_duplicate(const onnx::NodeProto& source, const Node& node, const Scope& scope) const {
    return graph_.producer == Producer::torch_legacy && scope.depth == 0 && node.op == "Identity" &&
           !node.name.starts_with('/') && initializers_.contains(node.input(0)) &&
           source.output_size() == 1 && std::ranges::count(graph_.output_names, source.output(0)) == 0;
  }

  void read_attribute(const std::string& name, onnx::AttributeProto& given, Attributes& attributes) {
    using Proto = onnx::AttributeProto;
    if (given.type() == Proto::INT) attributes[name] = given.i();
    if (given.type() == Proto::FLOAT) attributes[name] = static_cast<double>(given.f());
    if (given.type() == Proto::STRING) attributes[name] = given.s();
    if (given.type() == Proto::INTS) attributes[name] = Integers(given.ints().begin(), given.ints().end());
    if (given.type() == Proto::FLOATS) attributes[name] = Reals(given.floats().begin(), given.floats().end());
    if (given.type() == Proto::STRINGS)
      attributes[name] = Texts(given.strings().begin(), given.strings().end());
    if (given.type() == Proto::TENSOR) {
      onnx::TensorProto copy = given.t();
      attributes[name] = tensors_.take(copy);
    }
  }

  void read_operator(const onnx::NodeProto& source, const AttributeProtos& attributes, Scope& scope,
                     Node& node) {
    const auto handler = all_handlers().find(node.op);
    if (handler == all_handlers().end() && !is_control_flow(node.op)) {
      // It is reported with the others, once all places are known.
    } else if (!has_known_definition(node.op, node.opset)) {
      node.op += fmt::format(" of opset {}", node.opset);
    } else {
      // The check does not know of attributes that refer to a function's.
      if (scope.caller == nullptr) verify(source, node.opset);
      if (handler != all_handlers().end()) node.handler = &handler->second;
      for (const auto& [name, given] : attributes) read_attribute(name, *given, node.attributes);
    }
    for (const char* name : {"then_branch", "else_branch", "body"}) {
      if (!attributes.contains(name)) continue;
      const Scope inner{.outer = &scope,
                        .opsets = scope.opsets,
                        .depth = scope.depth + 1,
                        .caller = scope.caller,
                        .arguments = scope.arguments};
      node.bodies.push_back(read_body(*attributes.at(name)->mutable_g(), inner));
    }
    for (const std::string& output : source.output()) node.outputs.push_back(define(output, scope));
  }

  Graph& graph_;
  TensorReader tensors_;
  std::map<std::tuple<std::string, std::string, std::string>, onnx::FunctionProto*> functions_;
  std::unordered_map<const onnx::TensorProto*, Tensor> taken_;
  std::unordered_map<Slot, Tensor> initializers_;
  int inlined_nodes_ = 0;
};

}  // namespace

Graph read_graph(const std::filesystem::path& file) {
  Graph graph{.proto = parse_model(file)};
  GraphReader(graph, file).read();
  return graph;
}

}  // namespace baton::onnx_frontend
