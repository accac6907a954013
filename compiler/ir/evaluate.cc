#include "compiler/ir/evaluate.h"

#include "compiler/ir/arguments.h"
#include "runtime/engine/executor/arguments.h"

namespace baton::ir {

std::vector<at::Tensor> evaluate(OperatorCall call, std::span<const at::Tensor> operands,
                                 const Extent& extent) {
  const c10::OperatorHandle op = find_operator(call.getCallee()).value();
  torch::jit::Stack stack;
  for (const auto& [argument, declared] : llvm::zip(call.arguments(), op.schema().arguments())) {
    stack.push_back(
        to_ivalue(argument, declared, extent, at::kCPU, [&](int number) { return operands[number]; }));
  }
  op.callBoxed(stack);
  std::vector<at::Tensor> results;
  for (const c10::IValue& value : stack) {
    if (value.isTensorList()) {
      llvm::append_range(results, value.toTensorVector());
    } else {
      results.push_back(value.toTensor());
    }
  }
  return results;
}

}  // namespace baton::ir
