#include "driver/warnings.h"

#include <fmt/format.h>

#include "compiler/ir/mesh.h"
#include "compiler/ir/structure.h"
#include "passes/tensor/split_tensors.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

using Lines = std::vector<std::string>;

}  // namespace

Lines warnings_about(mlir::ModuleOp module, const Model& model, const std::vector<std::string>& freeze) {
  Lines lines;
  std::set<llvm::StringRef> read;
  module.walk([&](ir::ReadOp each) { read.insert(each.getWeight()); });
  Lines still_trained;
  std::set<std::string> effective;
  for (const ModelWeight& weight : model.weights()) {
    if (weight.role != WeightRole::trained && weight.role != WeightRole::frozen) continue;
    const Weight named{.name = weight.name, .aliases = weight.aliases};
    bool frozen = weight.role == WeightRole::frozen;
    for (const std::string& pattern : freeze) {
      frozen |= named.matches(pattern);
      if (named.matches(pattern) && (read.contains(weight.name) || weight.is_meta)) effective.insert(pattern);
    }
    if (!frozen) still_trained.push_back(weight.name);
  }
  for (const std::string& pattern : freeze) {
    if (!effective.contains(pattern))
      lines.push_back(
          fmt::format("--freeze '{}' matches only parameters that the model never reads", pattern));
    if (const auto miss = miss_by_letter_case("--freeze", pattern, still_trained)) lines.push_back(*miss);
  }
  return lines;
}

std::vector<std::string> warnings_about_split(mlir::ModuleOp module, const DeviceDescription& device) {
  std::vector<std::string> warnings;
  const int tensor_parallel = ir::tensor_parallel_of(module);
  if (tensor_parallel > 1 && split_share(module) == 0) {
    warnings.push_back(
        fmt::format("--tensor-parallel {0} finds no weight to split, so all {0} ranks do the same work; use "
                    "--replicas or --stages instead",
                    tensor_parallel));
  }
  if (device.devices_per_node && tensor_parallel > *device.devices_per_node) {
    warnings.push_back(fmt::format(
        "--tensor-parallel {} is more than the {} devices of a node, so every layer waits for the network; "
        "use more --stages instead",
        tensor_parallel, *device.devices_per_node));
  }
  return warnings;
}

}  // namespace baton
