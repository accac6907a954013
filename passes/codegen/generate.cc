#include "passes/codegen/generate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>

#include "passes/codegen/machine_code.h"
#include "passes/codegen/ptx.h"
#include "passes/codegen/step_kernels.h"
#include "passes/codegen/to_linalg.h"
#include "passes/codegen/to_threads.h"
#include "passes/codegen/vectorize.h"

namespace baton {
namespace {

using mlir::func::FuncOp;

std::string text_of(mlir::Operation* op) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  op->print(stream, mlir::OpPrintingFlags().useLocalScope());
  return text;
}

/// The kernels of a program, in one module.
class Kernels {
 public:
  mlir::ModuleOp module() const { return *module_; }

  /// `append` adds a fusion's function to the module. Repeated layers share theirs, and each fusion's entry
  /// becomes the number of its own.
  void add_fusions(mlir::ModuleOp source, Program& program, llvm::function_ref<void(ir::FusionOp)> append) {
    std::map<std::string, std::int64_t> numbers;
    for (auto [origin, function] : llvm::zip_equal(source.getOps<FuncOp>(), program.functions)) {
      for (auto [op, fusion] : llvm::zip_equal(origin.getOps<ir::FusionOp>(), function.fusions)) {
        append(op);
        const auto [known, is_new] = numbers.try_emplace(text_of(last()), numbers.size());
        fusion.entry = known->second;
        op.setKernel(fusion.entry);
        is_new ? last().setName(name_of(fusion)) : last().erase();
        const auto members = std::span(function.instructions).subspan(fusion.first, fusion.count);
        listing_ += fmt::format("{} in {} on {}, at {}: {}\n", name_of(fusion), function.name,
                                to_string(function.values[fusion.domain]), members.front().place,
                                fmt::join(std::views::transform(members, &Instruction::name), ", "));
      }
    }
  }

  static std::string name_of(const Fusion& fusion) { return fmt::format("kernel{}", fusion.entry); }
  FuncOp last() const { return mlir::cast<FuncOp>(module().getBody()->back()); }
  bool empty() const { return module().getBody()->empty(); }
  std::string listing() const { return listing_ + "\n" + text_of(*module_) + "\n"; }

 private:
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module_ = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context_));
  std::string listing_;
};

}  // namespace

std::string generate_kernels(mlir::ModuleOp module, Program& program, InstructionSet instructions) {
  Kernels kernels;
  kernels.add_fusions(module, program,
                      [&](ir::FusionOp fusion) { codegen::to_linalg(fusion, kernels.module()); });
  if (kernels.empty()) return "";
  std::string listing = kernels.listing();
  codegen::vectorize(kernels.module(), instructions == InstructionSet::avx512 ? 16 : 8);
  codegen::LinkedKernels linked = codegen::to_machine_code(kernels.module(), instructions);
  for (Function& function : program.functions) {
    for (Fusion& fusion : function.fusions) fusion.entry = linked.entries.at(Kernels::name_of(fusion));
  }
  program.code = {.needs = instructions, .bytes = std::move(linked.bytes)};
  return listing;
}

std::string generate_gpu_kernels(mlir::ModuleOp module, Program& program) {
  Kernels kernels;
  std::map<mlir::Operation*, GpuKernel> launches;
  const auto append = [&](const codegen::KernelSource& source) {
    const GpuKernel kernel = codegen::to_threads(source, kernels.module());
    launches[kernels.last()] = kernel;
  };
  kernels.add_fusions(module, program, [&](ir::FusionOp fusion) { append(codegen::source_of(fusion)); });
  for (const auto& [name, source] : codegen::step_kernels(program)) {
    append(source);
    kernels.last().setName(name);
  }
  if (kernels.empty()) return "";
  std::string listing = kernels.listing();
  codegen::LinkedKernels linked =
      codegen::to_looping_machine_code(*mlir::OwningOpRef(kernels.module().clone()));
  for (FuncOp function : kernels.module().getOps<FuncOp>()) {
    GpuKernel& kernel = program.gpu_code.kernels.emplace_back(launches.at(function));
    kernel.name = function.getName();
    kernel.entry = linked.entries.at(kernel.name);
  }
  program.code = {.needs = InstructionSet::avx2, .bytes = std::move(linked.bytes)};
  program.gpu_code.ptx = codegen::to_ptx(kernels.module());
  return listing;
}

}  // namespace baton
