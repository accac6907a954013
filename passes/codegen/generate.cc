#include "passes/codegen/generate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "passes/codegen/fuse.h"
#include "passes/codegen/machine_code.h"
#include "passes/codegen/to_linalg.h"
#include "passes/codegen/vectorize.h"

namespace baton {
namespace {

std::string text_of(mlir::Operation* op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, mlir::OpPrintingFlags().useLocalScope());
  return text;
}

std::string describe(const Function& function, const Fusion& fusion, const std::string& kernel) {
  const auto members = std::span(function.instructions).subspan(fusion.first, fusion.count);
  return fmt::format("{} in {} on {}, at {}: {}\n", kernel, function.name,
                     to_string(function.values[fusion.domain]), members.front().place,
                     fmt::join(std::views::transform(members, &Instruction::name), ", "));
}

}  // namespace

std::string generate_kernels(Program& program, InstructionSet instructions) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
  // Repeated layers share their kernels.
  std::map<std::string, std::string> kernel_by_text;
  std::vector<std::pair<Fusion*, std::string>> uses;
  std::string listing;
  for (Function& function : program.functions) {
    function.fusions = codegen::fuse(function, program.rows_of(0, program.batch_size).count);
    for (Fusion& fusion : function.fusions) {
      const mlir::OwningOpRef<mlir::ModuleOp> own = codegen::to_linalg(context, function, fusion);
      auto row = own.get().lookupSymbol<mlir::func::FuncOp>(codegen::kRowFunction);
      const auto [kernel, is_new] =
          kernel_by_text.try_emplace(text_of(row), fmt::format("kernel{}", kernel_by_text.size()));
      if (is_new) {
        row.setName(kernel->second);
        module->push_back(row.clone());
      }
      uses.emplace_back(&fusion, kernel->second);
      listing += describe(function, fusion, kernel->second);
    }
  }
  if (uses.empty()) return listing;
  listing += "\n" + text_of(*module) + "\n";

  codegen::vectorize(*module, instructions == InstructionSet::avx512 ? 16 : 8);
  codegen::LinkedKernels linked = codegen::to_machine_code(*module, instructions);
  for (const auto& [fusion, kernel] : uses) fusion->entry = linked.entries.at(kernel);
  program.code = {.needs = instructions, .bytes = std::move(linked.bytes)};
  return listing;
}

}  // namespace baton
