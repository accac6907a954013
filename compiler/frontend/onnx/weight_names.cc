#include "compiler/frontend/onnx/weight_names.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "compiler/frontend/onnx/module_paths.h"
#include "compiler/frontend/provenance/place.h"
#include "runtime/base/error/user_error.h"

namespace baton::onnx_frontend {
namespace {

class NameRestorer {
 public:
  explicit NameRestorer(Graph& graph) : graph_(graph), stored_(stored_by_slot(graph)) {
    for (Stored& tensor : graph.stored) by_name_.try_emplace(tensor.name, &tensor);
    for (const DeclaredState& state : graph.declared)
      declared_[state.argument] = declared_[state.name] = &state;
    for_each_node(graph.body, [&](Node& node) {
      if (node.op != "Cast") modules_[node.place.module].push_back(&node);
      for (const Slot slot : node.inputs) readers_[slot].push_back(&node);
    });
  }

  /// Folding stores a linear layer's weight transposed, under a new name, once for each call of the layer.
  void restore_linear_weights() {
    for (Stored& tensor : graph_.stored) {
      const std::string name = original_name(tensor);
      if (name.empty()) continue;
      Stored* first = by_name_.try_emplace(name, &tensor).first->second;
      if (first != &tensor && !first->value.equal(tensor.value.t())) continue;
      tensor.name = name;
      tensor.transposed = true;
      tensor.superseded = first != &tensor;
      tensor.value = tensor.superseded ? first->value : tensor.value.t().contiguous();
      for (Node* reader : readers_[tensor.slot]) {
        reader->inputs[1] = first->slot;
        reader->attributes["transB"] = std::int64_t{1};
      }
    }
  }

  /// A node that reads one tensor, where PyTorch gave it another that the file lacks, shows a merge.
  void refuse_merged_weights() {
    for_each_node(graph_.body, [&](const Node& node) {
      const Texts& arguments = node.source.arguments;
      const auto lost = std::ranges::find_if(arguments, [&](const std::string& a) { return is_lost(a); });
      if (lost == arguments.end()) return;
      for (const Slot slot : node.inputs) {
        const DeclaredState* used =
            slot == no_slot || stored_[slot] == nullptr ? nullptr : find(stored_[slot]->name);
        if (used == nullptr || std::ranges::count(arguments, used->argument) > 0) continue;
        if (used->role != WeightRole::trained && find(*lost)->role != WeightRole::trained) continue;
        throw UserError(
            fmt::format("the exporter has merged {} into {}, as their values are equal, so {} would "
                        "train the wrong tensor",
                        find(*lost)->name, used->name, place_in_words(node.place)),
            "export the model with torch.onnx.export(..., optimize=False)");
      }
    });
  }

  /// The file holds a tied weight under one name. A module whose own weight is missing, and that reads
  /// another module's instead, gives a further name.
  void add_tied_names() {
    std::set<std::string> mentioned;
    for_each_node(graph_.body, [&](const Node& node) {
      mentioned.insert(node.source.arguments.begin(), node.source.arguments.end());
    });
    for (Stored& tensor : graph_.stored) {
      if (find(tensor.name) == nullptr) continue;
      for (const Node* reader : readers_[tensor.slot]) {
        const std::string name = reader->place.module + "." + tensor.name.substr(tensor.name.rfind('.') + 1);
        if (!is_lost(name) || mentioned.contains(find(name)->argument)) continue;
        tensor.aliases.push_back(name);
        by_name_[name] = &tensor;
      }
    }
  }

  /// The optimizer of the default exporter leaves no Constant nodes.
  void note_folded_parameters() {
    const auto is_literal = [](const Stored& tensor) { return tensor.form == Stored::Form::literal; };
    if (std::ranges::any_of(graph_.stored, is_literal)) return;
    Texts lost;
    for (const DeclaredState& state : graph_.declared) {
      if (state.role == WeightRole::trained && is_lost(state.name)) lost.push_back(state.name);
    }
    if (lost.empty()) return;
    graph_.notes.push_back(
        fmt::format("the file lacks the parameters {}: they are unused, or the exporter has folded "
                    "them into other tensors; export with optimize=False to keep them",
                    some_of(lost)));
  }

 private:
  const DeclaredState* find(const std::string& name_or_argument) const {
    const auto found = declared_.find(name_or_argument);
    return found == declared_.end() ? nullptr : found->second;
  }

  bool is_lost(const std::string& name_or_argument) const {
    const DeclaredState* state = find(name_or_argument);
    return state != nullptr && !by_name_.contains(state->name);
  }

  /// The name of the weight that a MatMul applies, if the node is a linear layer's.
  std::string weight_name_of(const Node& product) {
    if (graph_.producer == Producer::torch_default) {
      const SourceCall& call = product.source;
      const DeclaredState* state = call.arguments.size() < 2 ? nullptr : find(call.arguments[1]);
      return call.target == "aten.linear.default" && state != nullptr ? state->name : "";
    }
    const std::string& module = product.place.module;
    const auto is_linear = [](const Node* node) { return node->op == "MatMul" || node->op == "Add"; };
    const bool scoped = product.name.starts_with('/') && !module.empty();
    return scoped && std::ranges::all_of(modules_[module], is_linear) ? module + ".weight" : "";
  }

  /// Empty unless the tensor is the transposed weight of one linear layer.
  std::string original_name(const Stored& tensor) {
    if (tensor.form == Stored::Form::literal || tensor.value.dim() != 2 || !is_generated_name(tensor.name))
      return "";
    std::set<std::string> names;
    for (const Node* reader : readers_[tensor.slot]) {
      const bool applies =
          reader->op == "MatMul" && reader->input(1) == tensor.slot && reader->input(0) != tensor.slot;
      names.insert(applies ? weight_name_of(*reader) : "");
    }
    return names.size() == 1 ? *names.begin() : "";
  }

  Graph& graph_;
  std::vector<Stored*> stored_;
  std::map<std::string, Stored*> by_name_;
  /// By name and by argument.
  std::map<std::string, const DeclaredState*> declared_;
  std::map<std::string, std::vector<Node*>> modules_;
  std::map<Slot, std::vector<Node*>> readers_;
};

}  // namespace

void restore_weight_names(Graph& graph) {
  if (graph.producer == Producer::other) return;
  NameRestorer restorer(graph);
  restorer.restore_linear_weights();
  restorer.refuse_merged_weights();
  restorer.add_tied_names();
  restorer.note_folded_parameters();
}

}  // namespace baton::onnx_frontend
