#include "passes/codegen/machine_code.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h>
#include <mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h>
#include <mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h>
#include <mlir/Conversion/UBToLLVM/UBToLLVM.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h>
#include <mlir/Dialect/Math/Transforms/Passes.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Export.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include <stdexcept>

namespace baton::codegen {
namespace {

void require(bool holds, const std::string& step) {
  if (!holds) throw std::logic_error("cannot generate the kernels: failed to " + step);
}

std::unique_ptr<llvm::Module> to_llvm(mlir::ModuleOp module, llvm::LLVMContext& context) {
  // Kernels call no library, so exp, tanh and the like become polynomials.
  mlir::RewritePatternSet patterns(module.getContext());
  mlir::populateMathPolynomialApproximationPatterns(patterns, [](llvm::StringRef name) {
    return llvm::is_contained({"math.erf", "math.exp", "math.log", "math.tanh"}, name);
  });
  require(mlir::applyPatternsGreedily(module, std::move(patterns)).succeeded(), "expand the functions");

  mlir::PassManager passes(module.getContext());
  passes.enableVerifier(false);
  passes.addPass(mlir::createConvertVectorToLLVMPass());
  passes.addPass(mlir::createSCFToControlFlowPass());
  passes.addPass(mlir::createConvertMathToLLVMPass());
  passes.addPass(mlir::createArithToLLVMConversionPass());
  passes.addPass(mlir::createFinalizeMemRefToLLVMConversionPass());
  passes.addPass(mlir::createConvertFuncToLLVMPass());
  passes.addPass(mlir::createConvertControlFlowToLLVMPass());
  passes.addPass(mlir::createUBToLLVMConversionPass());
  passes.addPass(mlir::createReconcileUnrealizedCastsPass());
  require(passes.run(module).succeeded(), "lower to the LLVM dialect");

  mlir::registerBuiltinDialectTranslation(*module.getContext());
  mlir::registerLLVMDialectTranslation(*module.getContext());
  std::unique_ptr<llvm::Module> translated = mlir::translateModuleToLLVMIR(module, context);
  require(translated != nullptr, "translate to LLVM IR");
  return translated;
}

/// A memref is passed as two pointers and an offset, and for rank 1 a size and a stride.
void add_entry(llvm::Function& row) {
  llvm::IRBuilder<> b(row.getContext());
  const std::string name = row.getName().str();
  row.setName(name + ".row");
  row.setLinkage(llvm::Function::InternalLinkage);
  row.addFnAttr(llvm::Attribute::AlwaysInline);
  auto* entry =
      llvm::Function::Create(llvm::FunctionType::get(b.getVoidTy(), {b.getPtrTy(), b.getInt64Ty()}, false),
                             llvm::Function::ExternalLinkage, name, row.getParent());
  entry->setDoesNotThrow();
  entry->addFnAttr("no-builtins");
  entry->addFnAttr("min-legal-vector-width", "512");
  b.SetInsertPoint(llvm::BasicBlock::Create(row.getContext(), "", entry));
  std::vector<llvm::Value*> arguments;
  for (unsigned operand = 0; arguments.size() < row.arg_size(); ++operand) {
    llvm::Value* start =
        b.CreateLoad(b.getPtrTy(), b.CreateConstGEP1_32(b.getPtrTy(), entry->getArg(0), operand));
    arguments.insert(arguments.end(), {start, start, b.getInt64(0)});
    if (arguments.size() < row.arg_size() && !row.getArg(arguments.size())->getType()->isPointerTy()) {
      arguments.insert(arguments.end(), {entry->getArg(1), b.getInt64(1)});
    }
  }
  b.CreateCall(&row, arguments);
  b.CreateRetVoid();
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(
      passes,
      "always-inline,globaldce,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg)"));
  passes.run(module, modules);
}

llvm::SmallString<0> to_object(llvm::Module& module, InstructionSet instructions) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  const llvm::Triple triple("x86_64-unknown-linux-gnu");
  std::string fault;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, fault);
  require(target != nullptr, "find the target: " + fault);
  const char* cpu = instructions == InstructionSet::avx512 ? "x86-64-v4" : "x86-64-v3";
  const std::unique_ptr<llvm::TargetMachine> machine(
      target->createTargetMachine(triple, cpu, "", {}, llvm::Reloc::PIC_));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  optimize(module, *machine);

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager passes;
  require(!machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile),
          "emit code");
  passes.run(module);
  return object;
}

/// Lays the code and its constants out in one piece, so that the runtime needs no loader.
LinkedKernels link(llvm::StringRef bytes) {
  namespace object = llvm::object;
  const auto file = llvm::cantFail(object::ObjectFile::createELFObjectFile({bytes, "kernels"}));
  LinkedKernels linked;
  std::map<object::SectionRef, std::int64_t> starts;
  for (const object::SectionRef& section : file->sections()) {
    if ((object::ELFSectionRef(section).getFlags() & llvm::ELF::SHF_ALLOC) == 0) continue;
    linked.bytes.resize(llvm::alignTo(linked.bytes.size(), section.getAlignment()));
    starts[section] = std::ssize(linked.bytes);
    linked.bytes += llvm::cantFail(section.getContents());
  }
  const auto address_of = [&](const object::SymbolRef& symbol) {
    const object::section_iterator section = llvm::cantFail(symbol.getSection());
    require(section != file->section_end(), "do without " + llvm::cantFail(symbol.getName()).str());
    return starts.at(*section) + static_cast<std::int64_t>(llvm::cantFail(symbol.getValue()));
  };
  for (const object::SectionRef& section : file->sections()) {
    for (const object::ELFRelocationRef relocation : section.relocations()) {
      const std::int64_t place = starts.at(*llvm::cantFail(section.getRelocatedSection())) +
                                 static_cast<std::int64_t>(relocation.getOffset());
      const std::int64_t distance =
          address_of(*relocation.getSymbol()) + llvm::cantFail(relocation.getAddend()) - place;
      require(relocation.getType() == llvm::ELF::R_X86_64_PC32, "keep to relative addresses");
      llvm::support::endian::write32le(&linked.bytes[place], distance);
    }
  }
  for (const object::SymbolRef& symbol : file->symbols()) {
    if (llvm::cantFail(symbol.getType()) != object::SymbolRef::ST_Function) continue;
    linked.entries[llvm::cantFail(symbol.getName()).str()] = address_of(symbol);
  }
  return linked;
}

}  // namespace

LinkedKernels to_machine_code(mlir::ModuleOp module, InstructionSet instructions) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> translated = to_llvm(module, context);
  for (llvm::Function* function : llvm::to_vector(llvm::make_pointer_range(*translated))) {
    if (!function->isDeclaration()) add_entry(*function);
  }
  return link(to_object(*translated, instructions));
}

}  // namespace baton::codegen
