#include "compiler/frontend/onnx/fusion.h"

#include <algorithm>

namespace baton::onnx_frontend {
namespace {

/// The nodes of the outermost body, seen from the values that they make.
class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : stored_(stored_by_slot(graph)), uses_(count_uses(graph)), makers_(graph.slot_count) {
    for (Node& node : graph.body.nodes) {
      if (node.outputs.size() == 1 && node.outputs[0] != no_slot) makers_[node.outputs[0]] = &node;
    }
  }

  /// MatMul(x, Transpose(weight)) + bias.
  void fuse_linear(Node& node) {
    const Node* transpose = node.op == "MatMul" && !node.attributes.contains("transB")
                                ? maker(node.input(1), "Transpose")
                                : nullptr;
    if (transpose != nullptr && rank_of(transpose->input(0)) == 2 &&
        order_of(*transpose, {1, 0}) == Integers{1, 0}) {
      node.inputs[1] = transpose->inputs[0];
      node.attributes["transB"] = std::int64_t{1};
    }
    for (std::size_t side = 0; node.op == "Add" && side < 2; ++side) {
      const Node* product = only_maker(node.input(side), "MatMul");
      const Slot bias = node.input(1 - side);
      if (product == nullptr || product->inputs.size() != 2 || product->place.module != node.place.module)
        continue;
      if (rank_of(product->inputs[1]) != 2 || rank_of(bias) != 1) continue;
      const std::int64_t width =
          stored_[product->inputs[1]]->value.size(product->attributes.contains("transB") ? 0 : 1);
      if (stored_[bias]->value.size(0) != width) continue;
      become(node, "MatMul", {product->inputs[0], product->inputs[1], bias}, product->attributes);
    }
  }

  /// (x - mean) / Sqrt(mean of squares + epsilon) * scale + bias over the last axis, as before opset 17.
  void fuse_layer_norm(Node& node) {
    const Node* scaled = node.op == "Add" ? only_maker(node.input(0), "Mul") : nullptr;
    const Node* ratio = operand(scaled, 0, "Div");
    const Node* guarded = operand(operand(ratio, 1, "Sqrt"), 0, "Add");
    const Node* variance = operand(guarded, 0, "ReduceMean");
    const Node* square = operand(variance, 0, "Pow");
    const Node* centred = operand(square, 0, "Sub");
    const Node* mean = operand(centred, 1, "ReduceMean");
    if (mean == nullptr || !is_over_last_axis(*mean) || !is_over_last_axis(*variance)) return;
    if (mean->input(0) != centred->input(0) || ratio->input(0) != square->input(0)) return;
    const std::optional<double> epsilon = number(guarded->input(1));
    if (!epsilon || number(square->input(1)) != 2 || rank_of(scaled->input(1)) != 1 ||
        rank_of(node.input(1)) != 1)
      return;
    become(node, "LayerNormalization", {mean->input(0), scaled->input(1), node.input(1)},
           {{"epsilon", *epsilon}});
  }

  /// MatMul(Softmax(MatMul(query * root, key * root) + mask), value), as PyTorch exports its fused attention.
  void fuse_attention(Node& node) {
    if (node.op != "MatMul" || node.inputs.size() != 2) return;
    const Node* dropout = only_maker(node.input(0), "Dropout");
    const Slot guarded = dropout != nullptr ? dropout->input(0) : node.input(0);
    const Node* guard = maker(guarded, "Where");
    const Node* is_nan = operand(guard, 0, "IsNaN");
    if (guard != nullptr &&
        (is_nan == nullptr || is_nan->input(0) != guard->input(2) || number(guard->input(1)) != 0))
      return;
    const Node* softmax = maker(guard != nullptr ? guard->input(2) : guarded, "Softmax");
    const Node* masked = operand(softmax, 0, "Add");
    const Node* scores = operand(masked != nullptr ? masked : softmax, 0, "MatMul");
    const Node* query = operand(scores, 0, "Mul");
    const Node* key = operand(scores, 1, "Mul");
    if (!is_scaled_by_root(query) || !is_scaled_by_root(key) || scores->inputs.size() != 2 ||
        Call{.attributes = softmax->attributes}.integer("axis", 0) != -1) {
      return;
    }
    Slot mask = masked != nullptr ? masked->input(1) : no_slot;
    // The guard shows that the mask was one of booleans, with which a row that sees nothing gives zeros.
    const Node* choice = guard != nullptr ? maker(mask, "Where") : nullptr;
    if (choice != nullptr && number(choice->input(1)) == 0 && number(choice->input(2)).value_or(0) < -1e30) {
      mask = choice->input(0);
    }
    static const Handler handler = scaled_dot_product;
    node.handler = &handler;
    node.op = "ScaledDotProduct";
    node.inputs = {query->input(0), key->input(0), node.input(1), query->input(1), key->input(1), mask};
    if (dropout != nullptr) node.inputs.insert(node.inputs.end(), {dropout->input(1), dropout->input(2)});
  }

 private:
  bool is_scaled_by_root(const Node* product) const {
    return operand(product, 1, "Sqrt") != nullptr ||
           operand(operand(product, 1, "Cast"), 0, "Sqrt") != nullptr;
  }

  const Node* maker(Slot slot, std::string_view op) const {
    return slot != no_slot && makers_[slot] != nullptr && makers_[slot]->op == op ? makers_[slot] : nullptr;
  }
  /// Null also if another node reads the value.
  const Node* only_maker(Slot slot, std::string_view op) const {
    return slot != no_slot && uses_[slot] == 1 ? maker(slot, op) : nullptr;
  }
  const Node* operand(const Node* node, std::size_t position, std::string_view op) const {
    return node == nullptr ? nullptr : maker(node->input(position), op);
  }

  /// -1 unless the file holds the tensor.
  std::int64_t rank_of(Slot slot) const {
    return slot == no_slot || stored_[slot] == nullptr ? -1 : stored_[slot]->value.dim();
  }
  std::optional<double> number(Slot slot) const {
    if (rank_of(slot) < 0 || stored_[slot]->form != Stored::Form::literal ||
        stored_[slot]->value.numel() != 1)
      return std::nullopt;
    return stored_[slot]->value.item<double>();
  }

  static Integers order_of(const Node& transpose, Integers otherwise) {
    return Call{.attributes = transpose.attributes}.integers("perm", std::move(otherwise));
  }
  static bool is_over_last_axis(const Node& reduction) {
    const Call call{.attributes = reduction.attributes};
    return call.integers("axes") == Integers{-1} && call.flag("keepdims", true);
  }

  static void become(Node& node, const char* op, std::vector<Slot> inputs, Attributes attributes) {
    node.op = op;
    node.handler = &all_handlers().at(op);
    node.inputs = std::move(inputs);
    node.attributes = std::move(attributes);
  }

  std::vector<Stored*> stored_;
  std::vector<int> uses_;
  std::vector<Node*> makers_;
};

/// Batch norm and control flow stay, since they may update statistics.
void remove_unread_nodes(Graph& graph) {
  std::vector<int> uses = count_uses(graph);
  std::vector<Node> kept;
  for (Node& node : std::views::reverse(graph.body.nodes)) {
    const bool read =
        std::ranges::any_of(node.outputs, [&](Slot slot) { return slot != no_slot && uses[slot] > 0; });
    if (read || node.op == "BatchNormalization" || !node.bodies.empty()) {
      kept.push_back(std::move(node));
      continue;
    }
    for (const Slot slot : node.inputs) {
      if (slot != no_slot) --uses[slot];
    }
  }
  std::ranges::reverse(kept);
  graph.body.nodes = std::move(kept);
}

}  // namespace

void fuse_layers(Graph& graph) {
  Fuser fuser(graph);
  for (Node& node : graph.body.nodes) {
    fuser.fuse_linear(node);
    fuser.fuse_layer_norm(node);
    if (graph.producer != Producer::other) fuser.fuse_attention(node);
  }
  remove_unread_nodes(graph);
}

}  // namespace baton::onnx_frontend
