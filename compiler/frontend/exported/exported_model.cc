#include "compiler/frontend/exported/exported_model.h"

#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "compiler/frontend/exported/archive.h"
#include "compiler/frontend/exported/graph_reader.h"
#include "compiler/frontend/exported/guards.h"
#include "compiler/frontend/exported/interpreter.h"
#include "compiler/frontend/exported/meta_ties.h"
#include "compiler/frontend/exported/output_names.h"
#include "compiler/frontend/exported/sizes.h"
#include "compiler/frontend/provenance/place.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

using nlohmann::json;

/// Larger constants are listed among the weights.
constexpr std::int64_t largest_inline_constant = 1 << 16;

class ExportedModel final : public Model {
 public:
  explicit ExportedModel(const std::filesystem::path& file) {
    exported::Archive archive(file);
    const json program = archive.program();
    const json& module = program.at("graph_module");

    UnsupportedOperators unsupported;
    graph_ = exported::read_graph(module.at("graph"), unsupported);
    unsupported.refuse(file,
                       "Baton runs the operators of LibTorch: rewrite these with ordinary torch functions");

    for (const json& entry : module.at("module_call_graph")) {
      if (std::string path = entry.at("fqn"); !path.empty() && path.find('@') == std::string::npos) {
        modules_.push_back(std::move(path));
      }
    }
    ranges_ = program.value("range_constraints", json::object());
    bind_inputs(module, archive.tensors());
    bind_outputs(module);
    std::map<std::string, std::string> names;
    for (std::size_t i = 0; i < inputs_.size(); ++i) names[placeholders_[i]] = inputs_[i].name;
    guards_ = exported::read_guards(program, names);
    sizes_ = {module.at("graph"), placeholders_};
  }

  const std::vector<ModelInput>& inputs() const override { return inputs_; }
  const std::vector<ModelWeight>& weights() const override { return weights_; }
  std::vector<std::string> modules() const override { return modules_; }
  std::vector<std::string> notes() const override { return notes_; }
  std::vector<std::string> guards() const override { return guards_; }
  std::vector<Size> sizes(const std::vector<std::vector<Size>>& shapes) const override {
    return sizes_.given(shapes);
  }

  std::vector<std::string> lost_backwards() const override {
    std::map<std::string, std::string> first_in_module;
    add_functions(graph_, first_in_module);
    const auto places = std::views::values(first_in_module);
    return {places.begin(), places.end()};
  }

  std::vector<ModelOutput> run(const std::vector<at::Tensor>& inputs, RunObserver& observer) override {
    TORCH_CHECK(inputs.size() == inputs_.size(), "the model takes ", inputs_.size(), " inputs");
    std::vector<c10::IValue> arguments = arguments_;
    for (std::size_t i = 0; i < inputs.size(); ++i) arguments[input_positions_[i]] = inputs[i];
    const std::vector<c10::IValue> results = exported::run_graph(graph_, arguments, observer);

    const c10::NoGradGuard no_grad;
    for (const auto& [position, state] : updates_) state.copy_(results[position].toTensor());
    std::vector<ModelOutput> outputs;
    for (const auto& [position, name] : outputs_) {
      if (results[position].isTensor()) outputs.push_back({name, results[position].toTensor()});
    }
    return outputs;
  }

 private:
  static void add_functions(const exported::Graph& graph,
                            std::map<std::string, std::string>& first_in_module) {
    for (const exported::Node& node : graph.nodes) {
      if (node.is_in_function) first_in_module.try_emplace(node.place.module, place_in_words(node.place));
      for (const exported::Graph& body : node.bodies) add_functions(body, first_in_module);
    }
  }

  /// A size is written as `Symbol('s53', ...)`, or as an expression in those.
  OpenAxis open_axis(const json& size) const {
    constexpr std::string_view start = "Symbol('";
    const std::string text = size.value("/as_expr/expr_str"_json_pointer, "");
    const std::string name = text.starts_with(start)
                                 ? text.substr(start.size(), text.find('\'', start.size()) - start.size())
                                 : "";
    OpenAxis axis{.symbol = text};
    if (!ranges_.contains(name)) return axis;
    const json& least = ranges_.at(name).at("min_val");
    // The exporter reasons as if no size were 0 or 1, and its graphs hold for those too.
    if (least.is_number() && least > 2) axis.least = least;
    if (const json& most = ranges_.at(name).at("max_val"); most.is_number())
      axis.most = most.get<std::int64_t>();
    return axis;
  }

  void add_input(const json& module, const json& argument) {
    if (argument.contains("as_sym_int") || argument.contains("as_sym_float")) {
      throw UserError("an input of the model is a number that may vary, and Baton feeds only tensors",
                      "pass it as a tensor, or leave it out of dynamic_shapes");
    }
    if (!argument.contains("as_tensor")) return;
    const std::string name = argument.at("as_tensor").at("name");
    const json& meta = module.at("graph").at("tensor_values").at(name);
    std::vector<std::int64_t> sizes;
    for (const json& size : meta.at("sizes")) sizes.push_back(size.value("as_int", std::int64_t{-1}));
    inputs_.push_back({.name = name, .dtype = exported::scalar_type_of(meta.at("dtype")), .sizes = sizes});
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] < 0) inputs_.back().open_axes[axis] = open_axis(meta.at("sizes").at(axis));
    }
    placeholders_.push_back(name);
    input_positions_.push_back(arguments_.size());
  }

  /// The graph's own names are in lower case and avoid Python's built-ins, so `input` has become `input_1`.
  void name_inputs_as_forward_does(const json& module, const std::vector<std::size_t>& leaf_positions) {
    const json& signature = module.at("module_call_graph").at(0).at("signature");
    const auto names = signature.find("forward_arg_names");
    if (names == signature.end() || names->size() != leaf_positions.size()) return;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i].name =
          names->at(std::ranges::find(leaf_positions, input_positions_[i]) - leaf_positions.begin());
    }
  }

  void add_weight(const std::string& name, const exported::ArchivedTensor& tensor, WeightRole role) {
    const at::Tensor& value = tensor.value;
    const auto [entry, added] = weight_of_.try_emplace(value.unsafeGetTensorImpl(), weights_.size());
    if (added) {
      weights_.push_back({.name = name,
                          .value = value.requires_grad_(role == WeightRole::trained),
                          .role = role,
                          .is_meta = tensor.is_meta});
    } else if (role != WeightRole::constant) {
      weights_[entry->second].aliases.push_back(name);
    }
  }

  /// A tensor that is no part of the `state_dict`.
  void add_unsaved(const std::string& name, const exported::ArchivedTensor& tensor, bool written) {
    const at::Tensor& value = tensor.value;
    if (weight_of_.contains(value.unsafeGetTensorImpl())) return;
    if (written) {
      add_weight(name, tensor, WeightRole::buffer);
      notes_.push_back(
          fmt::format("the buffer {} is saved although it is not persistent, as the model changes it", name));
    } else if (tensor.is_meta || value.numel() > largest_inline_constant) {
      add_weight(name, tensor, WeightRole::constant);
    } else {
      value.requires_grad_(false);
    }
  }

  static bool is_updated_by_output(const json& module, const std::string& name) {
    return std::ranges::any_of(module.at("signature").at("output_specs"), [&](const json& spec) {
      return spec.value("/buffer_mutation/buffer_name"_json_pointer, "") == name ||
             spec.value("/parameter_mutation/parameter_name"_json_pointer, "") == name;
    });
  }

  void bind_inputs(const json& module, std::map<std::string, exported::ArchivedTensor> tensors) {
    const json& specs = module.at("signature").at("input_specs");
    TORCH_CHECK(specs.size() == graph_.inputs.size(), "the signature and the graph differ in their inputs");
    std::map<exported::Slot, std::string> parameters;
    for (std::size_t position = 0; position < specs.size(); ++position) {
      const std::string name = specs.at(position).value("/parameter/parameter_name"_json_pointer, "");
      if (tensors.contains(name)) parameters[graph_.inputs[position]] = name;
    }
    exported::restore_meta_ties(graph_, parameters, tensors);
    std::vector<std::size_t> leaf_positions;
    for (const json& spec : specs) {
      const std::string& kind = spec.begin().key();
      const json& details = spec.at(kind);
      if (kind == "user_input" || kind == "constant_input") {
        leaf_positions.push_back(arguments_.size());
        if (kind == "user_input") add_input(module, details.at("arg"));
        arguments_.emplace_back();
        continue;
      }
      TORCH_CHECK(details.contains(kind + "_name"), "Baton cannot supply an input of the kind ", kind);
      const std::string name = details.at(kind + "_name");
      TORCH_CHECK(tensors.contains(name), "it holds no value for ", name);
      const exported::ArchivedTensor& tensor = tensors.at(name);
      const at::Tensor& value = state_[name] = tensor.value;
      const auto is_written = [&] {
        return exported::writes_to(graph_, graph_.inputs[arguments_.size()]) ||
               is_updated_by_output(module, name);
      };
      if (kind == "parameter" && value.requires_grad()) {
        add_weight(name, tensor, WeightRole::trained);
      } else if (kind == "parameter") {
        // As a momentum teacher's is.
        add_weight(name, tensor, is_written() ? WeightRole::buffer : WeightRole::frozen);
      } else if (details.value("persistent", false)) {
        add_weight(name, tensor, WeightRole::buffer);
      } else {
        add_unsaved(name, tensor, kind == "buffer" && is_written());
      }
      arguments_.emplace_back(value);
    }
    name_inputs_as_forward_does(module, leaf_positions);
  }

  void bind_outputs(const json& module) {
    const json& specs = module.at("signature").at("output_specs");
    TORCH_CHECK(specs.size() == graph_.outputs.size(), "the signature and the graph differ in their outputs");
    const std::vector<std::string> names = exported::output_names(module);
    for (std::size_t position = 0; position < specs.size(); ++position) {
      const std::string& kind = specs.at(position).begin().key();
      if (kind == "user_output" || kind == "loss_output") {
        outputs_.emplace_back(position, names.at(outputs_.size()));
      } else if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        const char* key = kind == "buffer_mutation" ? "buffer_name" : "parameter_name";
        updates_.emplace_back(position, state_.at(specs.at(position).at(kind).at(key)));
      }
    }
  }

  exported::Graph graph_;
  json ranges_;
  std::vector<ModelInput> inputs_;
  std::vector<ModelWeight> weights_;
  std::vector<std::string> modules_;
  std::vector<std::string> notes_;
  std::vector<std::string> guards_;
  exported::SizeExpressions sizes_;
  /// The graph's own names for the inputs.
  std::vector<std::string> placeholders_;

  std::map<std::string, at::Tensor> state_;
  std::map<const c10::TensorImpl*, std::size_t> weight_of_;
  /// The inputs of the graph, with gaps at `input_positions_`.
  std::vector<c10::IValue> arguments_;
  std::vector<std::size_t> input_positions_;
  /// By position among the outputs of the graph.
  std::vector<std::pair<std::size_t, std::string>> outputs_;
  std::vector<std::pair<std::size_t, at::Tensor>> updates_;
};

}  // namespace

std::unique_ptr<Model> load_exported(const std::filesystem::path& file) {
  try {
    return std::make_unique<ExportedModel>(file);
  } catch (const UserError&) {
    throw;
  } catch (const std::exception& error) {
    throw UserError(
        fmt::format("cannot read {} as an exported program: {}", file.string(), message_of(error)),
        "write it again with torch.export.save");
  }
}

}  // namespace baton
