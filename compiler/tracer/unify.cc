#include "compiler/tracer/unify.h"

#include <mlir/IR/OperationSupport.h>

#include "compiler/ir/arguments.h"

namespace baton::tracing {
namespace {

template <typename T>
using Three = std::array<T, 3>;

/// One row would hide which axes broadcast.
constexpr std::int64_t kFirstRows = 2;

class Unifier {
 public:
  explicit Unifier(std::int64_t rows) : rows_(rows) {}

  /// Rewrites the first block.
  bool unify(const Three<mlir::Block*>& blocks) {
    const auto count = [&](int index) { return blocks.at(index)->getOperations().size(); };
    if (count(0) != count(1) || count(0) != count(2)) return false;
    for (const auto [a, b, c] :
         llvm::zip(blocks[0]->getArguments(), blocks[1]->getArguments(), blocks[2]->getArguments())) {
      if (!unify(Three<mlir::Value>{a, b, c})) return false;
    }
    for (auto [a, b, c] : llvm::zip(*blocks[0], *blocks[1], *blocks[2])) {
      if (!unify(Three<mlir::Operation*>{&a, &b, &c})) return false;
    }
    return true;
  }

 private:
  std::optional<Size> fit(std::int64_t a, std::int64_t b, std::int64_t c) const {
    if (a == b && a == c) return Size{.fixed = a};
    constexpr std::int64_t largest = std::int64_t{1} << 40;
    if (a < -largest || a > largest || b < -largest || b > largest) return std::nullopt;
    const Size size{.per_row = b - a, .fixed = a - ((b - a) * kFirstRows)};
    return size.at(rows_) == c ? std::optional(size) : std::nullopt;
  }

  bool unify(std::vector<Argument>& a, const std::vector<Argument>& b, const std::vector<Argument>& c) const {
    if (a.size() != b.size() || a.size() != c.size()) return false;
    for (std::size_t index = 0; index < a.size(); ++index) {
      if (!unify(a[index], b[index], c[index])) return false;
    }
    return true;
  }

  bool unify(Argument& a, const Argument& b, const Argument& c) const {
    if (a.kind != b.kind || a.kind != c.kind) return false;
    if (a.kind == Argument::Kind::list) return unify(a.list, b.list, c.list);
    const auto is_nan = [](const Argument& each) { return std::isnan(each.real); };
    if ((a == b && a == c) || (is_nan(a) && is_nan(b) && is_nan(c))) return true;
    std::optional<Size> size;
    const auto is_whole = [](const Argument& each) {
      return std::abs(each.real) < 1e12 && each.real == std::floor(each.real);
    };
    if (a.kind == Argument::Kind::integer) size = fit(a.integer.fixed, b.integer.fixed, c.integer.fixed);
    if (a.kind == Argument::Kind::real && reals_may_vary_ && is_whole(a) && is_whole(b) && is_whole(c)) {
      size = fit(std::llround(a.real), std::llround(b.real), std::llround(c.real));
    }
    if (size) a = ir::integer(*size);
    return size.has_value();
  }

  bool unify(Three<mlir::Value> values) {
    first_of_[values[1]] = values[0];
    first_of_[values[2]] = values[0];
    if (!std::ranges::all_of(values, ir::is_tensor)) return std::ranges::none_of(values, ir::is_tensor);
    TensorType type = ir::type_of(values[0]);
    const TensorType& b = ir::type_of(values[1]);
    const TensorType& c = ir::type_of(values[2]);
    if (type.dtype != b.dtype || type.dtype != c.dtype || type.shape.size() != b.shape.size() ||
        type.shape.size() != c.shape.size()) {
      return false;
    }
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      const std::optional<Size> size = fit(type.shape[axis].fixed, b.shape[axis].fixed, c.shape[axis].fixed);
      if (!size) return false;
      type.shape[axis] = *size;
    }
    values[0].setType(ir::ValueType::get(values[0].getContext(), type));
    return true;
  }

  bool matches(mlir::Operation* first, mlir::Operation* other) const {
    const auto same_value = [&](mlir::Value a, mlir::Value b) { return first_of_.lookup(b) == a; };
    if (first->getName() != other->getName() || first->getNumResults() != other->getNumResults() ||
        !std::equal(first->operand_begin(), first->operand_end(), other->operand_begin(),
                    other->operand_end(), same_value)) {
      return false;
    }
    if (auto call = mlir::dyn_cast<ir::AtenOp>(first))
      return call.getCallee() == mlir::cast<ir::AtenOp>(other).getCallee();
    return first->getAttrDictionary() == other->getAttrDictionary();
  }

  bool unify(const Three<mlir::Operation*>& ops) {
    if (!matches(ops[0], ops[1]) || !matches(ops[0], ops[2])) return false;
    if (auto call = mlir::dyn_cast<ir::AtenOp>(ops[0])) {
      // An integer in place of a real must not change the result's type.
      reals_may_vary_ = call.getNumOperands() == 0 || is_floating(ir::type_of(call.getOperand(0)).dtype);
      std::vector<Argument> arguments = call.arguments();
      if (!unify(arguments, mlir::cast<ir::AtenOp>(ops[1]).arguments(),
                 mlir::cast<ir::AtenOp>(ops[2]).arguments()))
        return false;
      call.setPatternAttr(ir::ArgumentsAttr::get(call.getContext(), std::move(arguments)));
    }
    for (unsigned index = 0; index < ops[0]->getNumResults(); ++index) {
      if (!unify(Three<mlir::Value>{ops[0]->getResult(index), ops[1]->getResult(index),
                                    ops[2]->getResult(index)}))
        return false;
    }
    return true;
  }

  std::int64_t rows_;
  bool reals_may_vary_ = false;
  llvm::DenseMap<mlir::Value, mlir::Value> first_of_;
};

}  // namespace

std::unique_ptr<mlir::Block> unify_rows(const TraceAt& trace_at, mlir::Block& confirming, std::int64_t rows) {
  std::unique_ptr<mlir::Block> first;
  std::unique_ptr<mlir::Block> second;
  try {
    first = trace_at(kFirstRows);
    second = trace_at(kFirstRows + 1);
  } catch (const std::exception&) {
    return nullptr;
  }
  if (!first || !second || !Unifier(rows).unify(Three<mlir::Block*>{first.get(), second.get(), &confirming}))
    return nullptr;
  return first;
}

}  // namespace baton::tracing
