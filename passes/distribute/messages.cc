#include "passes/distribute/messages.h"

#include <fmt/format.h>

#include "compiler/ir/structure.h"
#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

int slot_in(mlir::Attribute attribute) {
  const auto slot = mlir::dyn_cast_if_present<mlir::IntegerAttr>(attribute);
  if (!slot)
    throw UserError("an argument or a result of a chunk names no slot", "run the outline phase first");
  return static_cast<int>(slot.getInt());
}

}  // namespace

Messages::Messages(mlir::ModuleOp module, std::span<const int> stage_of_chunk)
    : stage_of_chunk_(stage_of_chunk) {
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    const std::optional<int> stage = stage_of(function);
    for (unsigned index = 0; stage && index < function.getNumArguments(); ++index)
      users_[slot_in(function.getArgAttr(index, ir::kSlot))].insert(*stage);
  }
}

std::optional<int> Messages::stage_of(mlir::func::FuncOp function) const {
  const std::optional<int> chunk = ir::integer_attribute(function, ir::kChunk);
  if (!chunk) return std::nullopt;
  if (*chunk < 0 || *chunk >= std::ssize(stage_of_chunk_))
    throw UserError(fmt::format("the schedule has no chunk {}", *chunk),
                    "plan and outline with the same cuts");
  return stage_of_chunk_[*chunk];
}

std::vector<Message> Messages::from(mlir::func::FuncOp function) const {
  const std::optional<int> own = stage_of(function);
  std::vector<Message> messages;
  for (const auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    const auto users = users_.find(slot_in(function.getResultAttr(index, ir::kSlot)));
    if (users == users_.end()) continue;
    for (const int user : users->second) {
      if (user != own) messages.push_back({users->first, user, mlir::cast<ir::ValueType>(type)});
    }
  }
  return messages;
}

}  // namespace baton
