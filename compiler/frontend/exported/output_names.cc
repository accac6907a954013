#include "compiler/frontend/exported/output_names.h"

#include <c10/util/Exception.h>

#include <nlohmann/json.hpp>

#include "runtime/base/text/json.h"

namespace baton::exported {
namespace {

using nlohmann::json;

constexpr int deepest_nesting = 64;

std::vector<std::string> spelled(const json& keys) {
  std::vector<std::string> words;
  for (const json& key : keys) {
    if (key.is_structured()) return {};
    words.push_back(key.is_string() ? key.get<std::string>() : key.dump());
  }
  return words;
}

/// Empty where the children have only positions.
std::vector<std::string> keys_of(const json& tree, const json& graph_module) {
  const json& context = tree.at("context");
  if (context.contains("dict_context")) return spelled(context.at("dict_context"));
  if (!context.is_string()) return {};
  const std::string text = context;
  if (const auto tuples = graph_module.find("treespec_namedtuple_fields");
      tuples != graph_module.end() && tuples->contains(text)) {
    return spelled(tuples->at(text).at("field_names"));
  }
  const json keys = json_or_null(text);
  if (!keys.is_array() || keys.empty()) return {};
  // A dataclass lists the fields that are set, then those that are None.
  return spelled(keys[0].is_array() ? keys[0] : keys);
}

void add_leaves(const json& tree, const json& graph_module, const std::string& path, int depth,
                std::vector<std::string>& names) {
  TORCH_CHECK(depth <= deepest_nesting, "the outputs are nested more than ", deepest_nesting, " deep");
  if (tree.at("type").is_null()) {
    names.push_back(path);
    return;
  }
  const json& children = tree.at("children_spec");
  const std::vector<std::string> keys = keys_of(tree, graph_module);
  const std::string prefix = path.empty() ? "" : path + ".";
  for (std::size_t i = 0; i < children.size(); ++i) {
    const std::string key = keys.size() == children.size() ? keys[i] : std::to_string(i);
    add_leaves(children.at(i), graph_module, prefix + key, depth + 1, names);
  }
}

}  // namespace

std::vector<std::string> output_names(const json& graph_module) {
  const std::string spec = graph_module.at("module_call_graph").at(0).at("signature").at("out_spec");
  std::vector<std::string> names;
  add_leaves(parse_json(spec).at(1), graph_module, "", 0, names);
  return names;
}

}  // namespace baton::exported
