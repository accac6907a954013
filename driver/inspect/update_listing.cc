#include "driver/inspect/update_listing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "runtime/app/job/stored_optimizer.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"
#include "runtime/base/text/json.h"

namespace baton {
namespace {

using nlohmann::json;

std::string operand_text(const json& operand) {
  if (operand.contains("value")) return "%" + operand.at("value").dump();
  if (operand.is_object()) return operand.front();
  if (!operand.is_array()) return operand.dump();
  return fmt::format("[{}]", fmt::join(std::views::transform(operand, operand_text), ", "));
}

std::string block_text(const json& instructions, const std::string& indent) {
  std::string text;
  for (const json& instruction : instructions) {
    text += indent;
    if (instruction.contains("results"))
      text += fmt::format("%{} = ", fmt::join(instruction.at("results").get<std::vector<int>>(), ", %"));
    text += fmt::format("{} {}", instruction.at("op").get<std::string>(),
                        fmt::join(std::views::transform(instruction.at("arguments"), operand_text), ", "));
    const json state = instruction.value("state", json::object());
    for (const auto& [name, value] : state.items())
      text += fmt::format(", {}: {}", name, operand_text(value));
    text += "\n";
    if (!instruction.contains("then")) continue;
    text += fmt::format("{}{}else\n{}", block_text(instruction.at("then"), indent + "  "), indent,
                        block_text(instruction.at("else"), indent + "  "));
  }
  return text;
}

}  // namespace

std::string update_listing(const Artifact& artifact) {
  const std::optional<std::string> stored = artifact.text(kOptimizerText);
  if (!stored)
    throw UserError("the artifact has no optimizer, and a run names its own",
                    "pass one to `baton.compile` in Python");
  const json trace = parse_json(*stored);
  std::string text =
      fmt::format("{} with the groups {}\n", trace.at("name").get<std::string>(), trace.at("groups").dump());
  int index = 0;
  for (const json& function : trace.at("functions")) {
    std::vector<std::string> names;
    for (const auto& [name, choice] : trace.at("weights").items()) {
      if (choice.at("function") == index) names.push_back(name);
    }
    text += fmt::format("\nfunction {}, for {}: ", index++, first_few(names));
    if (function.contains("fused")) {
      text += fmt::format("the runtime's kernel for {}\n", function.at("fused").get<std::string>());
      continue;
    }
    text += function.at("elementwise") ? "on shards\n" : "on the whole weight\n";
    for (const json& variant : function.at("variants")) {
      text += "  given %0: weight, %1: gradient";
      int number = 2;
      for (const json& name : variant.at("state"))
        text += fmt::format(", %{}: {}", number++, name.get<std::string>());
      text += "\n" + block_text(variant.at("body"), "    ");
    }
  }
  return text;
}

}  // namespace baton
