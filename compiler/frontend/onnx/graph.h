#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"
#include "compiler/frontend/onnx/operators/handlers.h"

namespace onnx {
class ModelProto;
class TensorProto;
}  // namespace onnx

namespace baton::onnx_frontend {

/// The index of a value among all those of a model, whichever nested graph or function makes it.
using Slot = int;
inline constexpr Slot no_slot = -1;

/// The call that PyTorch's default exporter says a node was made from.
struct SourceCall {
  /// As `aten.linear.default`. Empty where the file does not say.
  std::string target;
  /// As Python prints them, with `%` before the name of a tensor.
  Texts arguments;
  /// It seems to have run within an `autograd.Function`.
  bool is_in_function = false;
};

struct Body;

struct Node {
  /// Preceded by its domain, unless that is ONNX's own.
  std::string op;
  std::string name;
  int opset = 0;
  /// Null for control flow and for what Baton cannot run.
  const Handler* handler = nullptr;
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  Attributes attributes;
  /// The two branches of an If, or the body of a Loop or a Scan.
  std::vector<Body> bodies;
  Place place;
  SourceCall source;

  Slot input(std::size_t position) const { return position < inputs.size() ? inputs[position] : no_slot; }
};

struct Body {
  std::vector<Slot> inputs;
  std::vector<Node> nodes;
  std::vector<Slot> outputs;
};

/// A tensor that the file holds.
struct Stored {
  enum class Form : std::uint8_t {
    initializer,
    /// An Identity node, by which PyTorch's legacy exporter says that a weight starts out equal to another.
    duplicate,
    /// A Constant node.
    literal,
  };

  /// The file's name for it, and the one that Baton saves it under.
  std::string file_name;
  std::string name;
  Texts aliases;
  Form form = Form::initializer;
  Slot slot = no_slot;
  Tensor value;
  /// The file holds the transpose of `value`.
  bool transposed = false;
  /// It is a further copy of the weight that an earlier tensor of the same `name` holds, and no node reads
  /// it.
  bool superseded = false;
  /// Null unless the file has a TensorProto for it.
  onnx::TensorProto* proto = nullptr;
};

/// A tensor of the module that PyTorch's default exporter was given.
struct DeclaredState {
  /// Its name in a SourceCall.
  std::string argument;
  std::string name;
  /// `constant` stands for all that is not in the `state_dict`.
  WeightRole role;
  bool changed_by_forward = false;
};

enum class Producer : std::uint8_t { torch_default, torch_legacy, other };

/// A model with its names resolved and its local functions inlined.
struct Graph {
  Body body;
  int slot_count = 0;
  std::vector<Stored> stored;
  std::vector<ModelInput> inputs;
  Texts output_names;
  Producer producer = Producer::other;
  std::vector<DeclaredState> declared;
  /// Lines for the user.
  Texts notes;

  /// The file's own message, less the bytes of the tensors in `stored`.
  std::shared_ptr<onnx::ModelProto> proto;
  bool has_external_data = false;
};

/// Visits nested bodies too, each after the node that holds it.
void for_each_node(Body& body, const std::function<void(Node&)>& visit);
/// By slot: how many operands and outputs read it.
std::vector<int> count_uses(Graph& graph);
/// By slot, with null for the values that are computed.
std::vector<Stored*> stored_by_slot(Graph& graph);
/// `a, b, c and 4 more`.
std::string some_of(const Texts& names);

}  // namespace baton::onnx_frontend
