#include "passes/freeze/freeze.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/ir/structure.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"

namespace baton {

std::set<std::string> freeze(mlir::ModuleOp module, const std::vector<std::string>& patterns) {
  std::set<std::string> frozen;
  constexpr std::size_t kExamples = 3;
  for (const std::string& pattern : patterns) {
    bool found = false;
    std::vector<std::string> names;
    for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
      if (weight.weight_role() != WeightRole::trained && weight.weight_role() != WeightRole::frozen) continue;
      names.push_back(weight.getSymName().str());
      if (!weight.declaration().matches(pattern)) continue;
      weight.setRole(ir::name_of(WeightRole::frozen));
      frozen.insert(weight.getSymName().str());
      found = true;
    }
    if (found) continue;
    if (const auto miss = miss_by_letter_case("--freeze", pattern, names))
      throw UserError(*miss, "spell it as the model does");
    throw UserError(fmt::format("--freeze '{}' matches no parameter", pattern),
                    names.empty() ? "the model has none; leave out --freeze"
                                  : fmt::format("their names start with {}; * stands for any text",
                                                fmt::join(names | std::views::take(kExamples), ", ")));
  }
  return frozen;
}

}  // namespace baton
