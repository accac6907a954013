#include "compiler/frontend/onnx/onnx_model.h"

#include <fmt/format.h>

#include "compiler/frontend/onnx/exporter_notes.h"
#include "compiler/frontend/onnx/fusion.h"
#include "compiler/frontend/onnx/interpreter.h"
#include "compiler/frontend/onnx/loading.h"
#include "compiler/frontend/onnx/module_paths.h"
#include "compiler/frontend/provenance/place.h"

namespace baton {
namespace onnx_frontend {
namespace {

/// Handlers treat larger constants as weights, unless those decide a shape or a setting.
constexpr std::int64_t largest_inline_constant = 1 << 16;

class OnnxModel final : public Model {
 public:
  explicit OnnxModel(LoadedGraph loaded) : graph_(std::move(loaded.graph)), slots_(graph_.slot_count) {
    for (std::size_t i = 0; i < graph_.stored.size(); ++i) {
      if (!graph_.stored[i].superseded) bind(graph_.stored[i], loaded.decisions[i]);
    }
    modules_ = module_paths(graph_);
    for_each_node(graph_.body, [&](const Node& node) {
      if (node.source.is_in_function) functions_.insert(place_in_words(node.place));
    });
    fuse_layers(graph_);
    uses_ = count_uses(graph_);
    graph_.stored.clear();
    graph_.proto.reset();
  }

  const std::vector<ModelInput>& inputs() const override { return graph_.inputs; }
  const std::vector<ModelWeight>& weights() const override { return weights_; }
  std::vector<std::string> modules() const override { return modules_; }
  std::vector<std::string> notes() const override { return graph_.notes; }
  std::vector<std::string> lost_backwards() const override { return {functions_.begin(), functions_.end()}; }
  std::vector<std::string> lost_updates() const override { return onnx_frontend::lost_updates(graph_); }

  std::vector<ModelOutput> run(const std::vector<at::Tensor>& inputs, RunObserver& observer) override {
    TORCH_CHECK(inputs.size() == graph_.inputs.size(), "the model takes ", graph_.inputs.size(), " inputs");
    Values slots = slots_;
    for (std::size_t i = 0; i < inputs.size(); ++i) slots[graph_.body.inputs[i]] = {inputs[i], Origin::data};
    const Values results = run_body(graph_.body, std::move(slots), uses_, observer);

    std::vector<ModelOutput> outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::string& name = graph_.output_names[i];
      if (results[i].tensor.defined()) outputs.push_back({name, results[i].tensor});
      const Tensors items = results[i].sequence.value_or(Tensors());
      for (std::size_t j = 0; j < items.size(); ++j)
        outputs.push_back({fmt::format("{}.{}", name, j), items[j]});
    }
    return outputs;
  }

 private:
  void bind(const Stored& tensor, const Decision& decision) {
    const bool trained = decision.role == WeightRole::trained;
    const bool large = tensor.value.numel() > largest_inline_constant;
    // --init-from may give a buffer other values.
    const bool is_real_buffer = decision.role == WeightRole::buffer && tensor.value.is_floating_point();
    const bool is_state =
        trained || decision.is_statistic || ((large || is_real_buffer) && !decision.is_setting);
    // Buffers are written to, and two may share their bytes in the file.
    const Tensor value = decision.is_statistic ? tensor.value.clone() : tensor.value.detach();
    slots_[tensor.slot] = is_state ? Value(value, Origin::weight) : Value(value.clone(), Origin::constants);

    // A small tensor that never changes is listed only so that it is saved, or its role shown.
    const bool could_be_weight = value.is_floating_point() && tensor.form != Stored::Form::literal;
    if (!is_state && !could_be_weight && decision.role == WeightRole::constant) return;
    weights_.push_back({.name = tensor.name,
                        .aliases = tensor.aliases,
                        .value = value.requires_grad_(trained),
                        .role = decision.is_statistic && decision.role == WeightRole::constant
                                    ? WeightRole::buffer
                                    : decision.role,
                        .reason = decision.reason});
  }

  Graph graph_;
  /// Holds the stored tensors.
  Values slots_;
  std::vector<int> uses_;
  std::vector<ModelWeight> weights_;
  Texts modules_;
  std::set<std::string> functions_;
};

}  // namespace
}  // namespace onnx_frontend

std::unique_ptr<Model> load_onnx(const std::filesystem::path& file) {
  return std::make_unique<onnx_frontend::OnnxModel>(onnx_frontend::load_graph(file));
}

std::vector<std::string> supported_onnx_operators() {
  std::vector<std::string> names = {"Constant"};
  for (const std::string_view name : onnx_frontend::control_flow_operators) names.emplace_back(name);
  for (const auto& [name, handler] : onnx_frontend::all_handlers()) names.emplace_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace baton
