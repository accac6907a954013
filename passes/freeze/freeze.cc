#include "passes/freeze/freeze.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/ir/structure.h"
#include "runtime/error/user_error.h"

namespace baton {

std::set<std::string> freeze(mlir::ModuleOp module, const std::vector<std::string>& patterns) {
  std::set<std::string> frozen;
  constexpr std::size_t kExamples = 3;
  for (const std::string& pattern : patterns) {
    bool found = false;
    std::vector<std::string> examples;
    for (ir::WeightOp weight : module.getOps<ir::WeightOp>()) {
      if (weight.weight_role() != WeightRole::trained && weight.weight_role() != WeightRole::frozen) continue;
      if (examples.size() < kExamples) examples.push_back(weight.getSymName().str());
      if (!weight.declaration().matches(pattern)) continue;
      weight.setRole(ir::name_of(WeightRole::frozen));
      frozen.insert(weight.getSymName().str());
      found = true;
    }
    if (found) continue;
    throw UserError(fmt::format("--freeze '{}' matches no parameter", pattern),
                    examples.empty() ? "the model has none; leave out --freeze"
                                     : fmt::format("their names start with {}; * stands for any text",
                                                   fmt::join(examples, ", ")));
  }
  return frozen;
}

}  // namespace baton
