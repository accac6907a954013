#include "compiler/frontend/exported/guards.h"

#include <c10/util/Exception.h>
#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include <nlohmann/json.hpp>

namespace baton::exported {
namespace {

using nlohmann::json;
using Inputs = std::map<std::string, std::string>;

/// A placeholder is named after the keys that lead to it, as `batch_ids` for `['batch']['ids']`. The first
/// key may be that of `**kwargs`, which the name lacks.
std::string input_at(llvm::StringRef path, const json& graph, const Inputs& inputs) {
  llvm::SmallVector<llvm::StringRef> keys;
  llvm::SplitString(path, keys, "[]'.");
  if (std::size_t leaf = 0; keys.size() == 2 && keys[0] == "flat_args" && !keys[1].getAsInteger(10, leaf)) {
    for (const json& spec : graph.at("signature").at("input_specs")) {
      if ((spec.contains("user_input") || spec.contains("constant_input")) && leaf-- == 0)
        return inputs.at(spec.at("/user_input/arg/as_tensor/name"_json_pointer));
    }
  }
  for (const std::size_t first : {0, 1}) {
    std::string name = llvm::join(llvm::drop_begin(keys, first), "_");
    if (llvm::is_contained(llvm::make_second_range(inputs), name)) return name;
    for (char& letter : name) letter = llvm::isAlnum(letter) ? llvm::toLower(letter) : '_';
    if (inputs.contains(name)) return inputs.at(name);
  }
  TORCH_CHECK(false, "it assumes something of ", path.str(), ", which is none of its inputs");
}

/// From `L['x'].size()[1]` to `x.size(1)`.
std::string in_names_of_inputs(llvm::StringRef guard, const json& graph, const Inputs& inputs) {
  static const llvm::Regex size(R"(L((\[[^]]*\]|\.[A-Za-z_0-9]+)+)\.size\(\)\[([0-9]+)\])");
  std::string text;
  for (llvm::SmallVector<llvm::StringRef> parts; size.match(guard, &parts);) {
    text.append(guard.begin(), parts[0].begin());
    text += fmt::format("{}.size({})", input_at(parts[1], graph, inputs), parts[3].str());
    guard = guard.drop_front(parts[0].end() - guard.begin());
  }
  return text + guard.str();
}

/// The exporter writes no guard for what follows from `dynamic_shapes`: a range, or a size such as `8 * k`.
void add_declared(const std::string& size, const std::string& expression, const json& ranges,
                  std::vector<std::string>& guards) {
  static const llvm::Regex linear(R"(^(Add\()?(Mul\(Integer\(([0-9]+)\), )?Symbol\('([a-z0-9]+)'[^)]*\)\)?)"
                                  R"((, Integer\((-?[0-9]+)\)\))?$)");
  llvm::SmallVector<llvm::StringRef> parts;
  if (!linear.match(expression, &parts)) return;
  const std::int64_t factor = parts[3].empty() ? 1 : std::stoll(parts[3].str());
  const std::int64_t offset = parts[6].empty() ? 0 : std::stoll(parts[6].str());
  if (factor > 1)
    guards.push_back(fmt::format("{} % {} == {}", size, factor, ((offset % factor) + factor) % factor));
  const json range = ranges.value(parts[4].str(), json::object());
  // The exporter reasons as if no size were 0 or 1, and its graphs hold for those too.
  if (const json least = range.value("min_val", json()); least.is_number() && least > 2)
    guards.push_back(fmt::format("{} >= {} * {} + {}", size, factor, least.dump(), offset));
  if (const json most = range.value("max_val", json()); most.is_number())
    guards.push_back(fmt::format("{} <= {} * {} + {}", size, factor, most.dump(), offset));
}

}  // namespace

std::vector<std::string> read_guards(const json& program, const Inputs& inputs) {
  const json& graph = program.at("graph_module");
  std::vector<std::string> guards;
  for (const std::string guard : program.value("guards_code", json::array())) {
    // The tracer does not rely on how the example lay in memory, or on what it was a view of.
    static const llvm::Regex of_memory(R"(\.(stride\(|storage_offset\(|_base\.))");
    if (!of_memory.match(guard)) guards.push_back(in_names_of_inputs(guard, graph, inputs));
  }
  const json ranges = program.value("range_constraints", json::object());
  for (const auto& [placeholder, name] : inputs) {
    const json& sizes = graph.at("graph").at("tensor_values").at(placeholder).at("sizes");
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      add_declared(fmt::format("{}.size({})", name, axis),
                   sizes.at(axis).value("/as_expr/expr_str"_json_pointer, ""), ranges, guards);
    }
  }
  return guards;
}

}  // namespace baton::exported
