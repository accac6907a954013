#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include "compiler/ir/dialect.h"
#include "passes/registry/passes.h"

int main(int count, char** arguments) {
  mlir::DialectRegistry dialects;
  dialects.insert<baton::ir::BatonDialect, mlir::func::FuncDialect>();
  baton::register_passes();
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(count, arguments, "Runs Baton's passes on IR as text\n", dialects));
}
