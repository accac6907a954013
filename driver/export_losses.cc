#include "driver/export_losses.h"

#include <fmt/format.h>

#include "compiler/ir/constants.h"
#include "compiler/ir/structure.h"
#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

[[noreturn]] void refuse(const std::string& problem, const std::string& remedy) {
  throw UserError(problem, remedy + "; if the file holds what you mean to train, pass --trust-export");
}

/// Only an input with the type of one that is read can have been the same tensor.
void refuse_unread_inputs(mlir::ModuleOp module) {
  std::set<llvm::StringRef> read;
  module.walk([&](ir::InputOp input) { read.insert(input.getArray()); });
  for (auto array : module.getOps<ir::DataOp>()) {
    for (auto twin : module.getOps<ir::DataOp>()) {
      if (read.contains(array.getArray()) || !read.contains(twin.getArray()) ||
          twin.getType() != array.getType())
        continue;
      refuse(fmt::format("the model never reads its input '{}', and may read '{}' in its place. That happens "
                         "where one example tensor was passed for two arguments",
                         array.getArray().str(), twin.getArray().str()),
             "export it again with a clone for each");
    }
  }
}

/// An exporter may have transposed or reshaped the copy.
bool holds_same_elements(const at::Tensor& one, const at::Tensor& other) {
  return one.numel() == other.numel() && one.dtype() == other.dtype() &&
         std::get<0>(one.detach().flatten().sort()).equal(std::get<0>(other.detach().flatten().sort()));
}

bool has_constant_copy(mlir::ModuleOp module, const Model& model, const at::Tensor& parameter) {
  for (auto constant : ir::step_function(module).getOps<ir::ConstantOp>()) {
    if (ir::type_of(constant).elements(1) == parameter.numel() &&
        holds_same_elements(ir::contents_of(constant), parameter))
      return true;
  }
  return std::ranges::any_of(model.weights(), [&](const ModelWeight& weight) {
    return !weight.is_declared() && holds_same_elements(weight.value, parameter);
  });
}

void refuse_constant_parameters(mlir::ModuleOp module, const Model& model,
                                const std::vector<std::string>& freeze) {
  std::set<llvm::StringRef> read;
  module.walk([&](ir::ReadOp each) { read.insert(each.getWeight()); });
  std::vector<std::string> copied;
  for (const ModelWeight& weight : model.weights()) {
    const Weight named{.name = weight.name, .aliases = weight.aliases};
    if (weight.role == WeightRole::trained && !read.contains(weight.name) && !weight.is_meta &&
        !weight.value.is_complex() &&
        std::ranges::none_of(freeze, std::bind_front(&Weight::matches, &named)) &&
        has_constant_copy(module, model, weight.value))
      copied.push_back(weight.name);
  }
  if (copied.empty()) return;
  refuse(fmt::format("{} would not be trained: the model reads an equal constant instead. That happens where "
                     "it reaches a parameter through .data or a plain list",
                     first_few(copied)),
         "use the parameter itself and export it again, or --freeze it");
}

}  // namespace

void refuse_export_losses(mlir::ModuleOp module, const Model& model, const std::vector<std::string>& freeze) {
  refuse_unread_inputs(module);
  if (const std::vector<std::string> places = model.lost_backwards(); !places.empty()) {
    refuse(
        fmt::format("an autograd.Function seems to run in {}{}, and the export has lost its backward",
                    places.front(), places.size() > 1 ? fmt::format(" and {} more", places.size() - 1) : ""),
        "write the gradient with detach(), or let baton.train compare it with the live model's");
  }
  if (const std::vector<std::string> buffers = model.lost_updates(); !buffers.empty()) {
    refuse(fmt::format("forward changes {}, but the model file leaves that out", first_few(buffers)),
           "export a .pt2 file, which keeps it");
  }
  refuse_constant_parameters(module, model, freeze);
}

}  // namespace baton
