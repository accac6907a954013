#include "compiler/frontend/onnx/exporter_notes.h"

#include <fmt/format.h>

#include "compiler/frontend/provenance/place.h"

namespace baton::onnx_frontend {
namespace {

/// Empty if `opening` is missing. It runs to the end if `closing` is.
std::string_view between(std::string_view text, std::string_view opening, std::string_view closing) {
  const auto start = text.find(opening);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + opening.size());
  return text.substr(0, text.find(closing));
}

std::optional<double> number_at(const SourceCall& call, std::size_t position) {
  if (position >= call.arguments.size()) return std::nullopt;
  const char* text = call.arguments[position].c_str();
  char* end = nullptr;
  const double number = std::strtod(text, &end);
  return end != text && std::abs(number) < 1e15 ? std::optional(number) : std::nullopt;
}

void restore(Node& node) {
  const SourceCall& call = node.source;
  if (node.op == "Identity" && call.target == "aten.detach.default")
    node.attributes["detach"] = std::int64_t{1};
  if (node.op == "Gather" && call.target == "aten.embedding.default") {
    node.attributes["padding_idx"] = static_cast<std::int64_t>(number_at(call, 2).value_or(-1));
    node.attributes["scale_grad_by_freq"] =
        std::int64_t{call.arguments.size() > 3 && call.arguments[3] == "True" ? 1 : 0};
  }
  if (node.op == "SoftmaxCrossEntropyLoss" && call.target == "aten.cross_entropy_loss.default") {
    node.attributes["label_smoothing"] = number_at(call, 5).value_or(0);
  }
  // All of ATen's batch norms that can train take the mode and the momentum at these positions.
  if (node.op == "BatchNormalization" && call.target.find("batch_norm") != std::string::npos &&
      number_at(call, 6) && call.arguments[5] == "True") {
    node.attributes["training_mode"] = std::int64_t{1};
    node.attributes["momentum"] = 1 - *number_at(call, 6);
  }
}

}  // namespace

std::vector<DeclaredState> declared_state(std::string_view graph_signature) {
  std::vector<DeclaredState> declared;
  std::set<std::string> changed;
  for (const auto part : std::views::split(graph_signature, '\n')) {
    const std::string_view line(part.begin(), part.end());
    const std::string_view kind = between(line, ": ", " ");
    DeclaredState state{.argument = "%" + std::string(line.substr(0, line.find(':'))),
                        .name = std::string(between(line, "target='", "'")),
                        .role = WeightRole::constant};
    if (kind == "PARAMETER") state.role = WeightRole::trained;
    if (kind == "BUFFER" && line.ends_with("True")) state.role = WeightRole::buffer;
    if (kind == "BUFFER_MUTATION") changed.insert(state.name);
    if (kind == "PARAMETER" || kind == "BUFFER" || kind == "CONSTANT_TENSOR") declared.push_back(state);
  }
  for (DeclaredState& state : declared) state.changed_by_forward = changed.contains(state.name);
  return declared;
}

Place noted_place(std::string_view name_scopes, std::string_view stack_trace) {
  // The list is the paths of the modules from the root inwards, then the name of the call.
  constexpr std::string_view separator = "', '";
  const auto last = name_scopes.rfind(separator);
  const std::string_view modules = name_scopes.substr(0, last == std::string_view::npos ? 0 : last);
  const auto before = modules.rfind(separator);
  return exported_place(before == std::string_view::npos ? "" : modules.substr(before + separator.size()),
                        stack_trace);
}

SourceCall noted_call(std::string_view fx_node) {
  SourceCall call{.target = std::string(between(fx_node, "target=torch.ops.", "]"))};
  if (call.target.empty()) return call;
  call.arguments.emplace_back();
  int depth = 0;
  for (const char letter : between(fx_node, "(args = (", "), kwargs")) {
    if (letter == '[' || letter == '(') ++depth;
    if (letter == ']' || letter == ')') --depth;
    if (letter == ',' && depth == 0) {
      call.arguments.emplace_back();
    } else if (letter != ' ') {
      call.arguments.back() += letter;
    }
  }
  return call;
}

void restore_training_behaviour(Graph& graph) {
  for_each_node(graph.body, restore);
  if (graph.producer == Producer::other) return;
  // Without a note, the table's name shows an nn.Embedding, whose indices never count from the end.
  const std::vector<Stored*> stored = stored_by_slot(graph);
  for_each_node(graph.body, [&](Node& node) {
    const Stored* table = node.op == "Gather" && node.input(0) != no_slot ? stored[node.input(0)] : nullptr;
    if (table != nullptr && node.source.target.empty() && table->name.ends_with(".weight"))
      node.attributes.try_emplace("padding_idx", std::int64_t{-1});
    // ONNX takes any label, and F.one_hot only those of its classes.
    if (node.op == "OneHot") node.attributes["checks_labels"] = std::int64_t{1};
  });
}

Texts lost_updates(const Graph& graph) {
  Texts standing;
  for (const DeclaredState& state : graph.declared) {
    const bool of_batch_norm = state.name.ends_with("running_mean") || state.name.ends_with("running_var") ||
                               state.name.ends_with("num_batches_tracked");
    if (state.changed_by_forward && !of_batch_norm) standing.push_back(state.name);
  }
  return standing;
}

}  // namespace baton::onnx_frontend
