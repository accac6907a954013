#include "compiler/ir/location.h"

#include <fmt/format.h>

#include <filesystem>

#include "compiler/ir/dialect.h"

namespace baton::ir {

mlir::Location to_location(mlir::MLIRContext* context, const Place& place) {
  const auto module = mlir::StringAttr::get(context, place.module);
  if (place.file.empty()) return mlir::NameLoc::get(module);
  return mlir::NameLoc::get(module, mlir::FileLineColLoc::get(context, place.file, place.line, 0));
}

Place place_of(mlir::Location location) {
  Place place;
  if (const auto name = location->findInstanceOf<mlir::NameLoc>()) place.module = name.getName().str();
  if (const auto source = location->findInstanceOf<mlir::FileLineColLoc>()) {
    place.file = source.getFilename().str();
    place.line = static_cast<int>(source.getLine());
  }
  return place;
}

std::string describe(const Place& place) {
  std::string module = place.module.empty() ? "the model" : place.module;
  if (place.file.empty()) return module;
  return fmt::format("{} ({}:{})", module, std::filesystem::path(place.file).filename().string(), place.line);
}

std::string describe(mlir::Operation* op) {
  auto call = mlir::isa<AtenOp>(op) ? mlir::cast<OperatorCall>(op) : nullptr;
  const llvm::StringRef name = call ? call.family().ltrim('_') : op->getName().stripDialect();
  return fmt::format("{} in {}", name.str(), describe(place_of(op->getLoc())));
}

}  // namespace baton::ir
