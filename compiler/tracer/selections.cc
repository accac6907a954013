#include "compiler/tracer/selections.h"

#include "compiler/ir/arguments.h"

namespace baton::tracing {
namespace {

bool is_prime(std::int64_t number) {
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor == 0) return false;
  }
  return true;
}

}  // namespace

int Selections::number_of(mlir::Value value, bool in_any_shape) {
  if (const auto known = known_.find({value, in_any_shape}); known != known_.end()) return known->second;
  mlir::Operation* op = value.getDefiningOp();
  auto call = mlir::dyn_cast<ir::OperatorCall>(op);
  if (in_any_shape && call && call.family() == "reshape") return number_of(call.getOperand(0), true);
  const bool passes_shape = in_any_shape && call && call.getNumOperands() == 1 &&
                            ir::find_operator(call.getCallee())->hasTag(at::Tag::pointwise);
  std::vector<std::intptr_t> key = {
      reinterpret_cast<std::intptr_t>(op->getName().getAsOpaquePointer()),
      reinterpret_cast<std::intptr_t>(op->getAttrDictionary().getAsOpaquePointer()),
      mlir::cast<mlir::OpResult>(value).getResultNumber()};
  for (const mlir::Value operand : op->getOperands()) key.push_back(number_of(operand, passes_shape));
  const int number = numbers_.try_emplace(key, numbers_.size()).first->second;
  return known_[{value, in_any_shape}] = number;
}

std::int64_t Selections::count_of(mlir::Value mask) {
  const auto [entry, is_new] = counts_.try_emplace(number_of(mask, true));
  if (!is_new) return entry->second;
  while (!is_prime(++last_)) {
  }
  return entry->second = primes_.emplace_back(last_);
}

}  // namespace baton::tracing
