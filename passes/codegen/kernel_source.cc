#include "passes/codegen/kernel_source.h"

#include <numeric>

#include "compiler/operators/terms.h"
#include "passes/codegen/formulas.h"
#include "passes/codegen/moves.h"
#include "runtime/program/gpu.h"

namespace baton::codegen {
namespace {

using operators::terms::where;

/// 16 bytes of a half-precision type, which is the most that a thread loads at once.
constexpr std::int64_t kMostLanes = 8;

Term rounded(Expression& expression, Term term, DType dtype) {
  if (!is_half(dtype)) return term;
  return expression.apply(dtype == DType::bf16 ? Node::Kind::narrow : Node::Kind::downcast_to_fp16, {term});
}

class FusionReader {
 public:
  FusionReader(ir::FusionOp fusion, KernelSource& source) : fusion_(fusion), source_(source) {
    const Size columns = fusion.domain_type().shape.back();
    std::int64_t lanes = columns.is_fixed() ? std::gcd(columns.fixed, kMostLanes) : 1;
    bool shifts = false;
    for (mlir::Operation& member : fusion.getOps()) {
      for (const ColumnRun& run : column_runs(&member)) {
        shifts = true;
        lanes = std::gcd(std::gcd(lanes, run.shift), std::gcd(run.end, width_of(run.value)));
      }
    }
    for (const mlir::Value input : fusion.inputs()) {
      positions_[input] = static_cast<int>(source.operands.size());
      source.operands.push_back(
          {ir::type_of(input).dtype, fusion.has_columns(input), shifts ? width_of(input) : 0});
    }
    for (const ir::RandomOp random : fusion.getOps<ir::RandomOp>()) {
      positions_[random->getResult(0)] = static_cast<int>(source.operands.size());
      source.operands.insert(source.operands.end(), kRandomOperands, {.dtype = DType::i64});
    }
    source.axes = static_cast<int>(fusion.domain_type().shape.size()) - 1;
    source.columns = columns;
    source.lanes = static_cast<int>(lanes);
  }

  /// Each result is rounded as it would be in memory, so that fusing changes nothing.
  Term term_of(mlir::Value value, std::int64_t shift) {
    if (width_of(value) == 1) shift = 0;
    if (const auto known = terms_.find({value, shift}); known != terms_.end()) return known->second;
    const int position = positions_.lookup(value);
    const Term term = value.getParentBlock() == fusion_.getBody()
                          ? result_of(value, shift)
                          : source_.expression.input(position, source_.operands[position].has_columns, shift);
    return terms_.try_emplace({value, shift}, term).first->second;
  }

 private:
  /// 0 where it varies.
  static std::int64_t width_of(mlir::Value value) {
    const ir::Shape& shape = ir::shape_of(value);
    if (shape.empty()) return 1;
    return shape.back().is_fixed() ? shape.back().fixed : 0;
  }

  Term result_of(mlir::Value result, std::int64_t shift) {
    mlir::Operation* op = result.getDefiningOp();
    if (regroups_rows(op)) return term_of(op->getOperand(0), shift);
    if (const std::vector<ColumnRun> runs = column_runs(op); !runs.empty())
      return moved(runs, width_of(result), shift);
    auto random = mlir::dyn_cast<ir::RandomOp>(op);
    const Term exact = random ? mask(random, shift)
                              : formula_of(op, source_.expression,
                                           [&](mlir::Value operand) { return term_of(operand, shift); });
    return rounded(source_.expression, exact, ir::type_of(result).dtype);
  }

  Term moved(const std::vector<ColumnRun>& runs, std::int64_t width, std::int64_t shift) {
    const Term column = source_.expression.column(shift);
    Term term = source_.expression.constant(0);
    for (const ColumnRun& run : std::views::reverse(runs)) {
      const Term own = term_of(run.value, shift + run.shift);
      term = run.end == width ? own : where(column < static_cast<double>(run.end), own, term);
    }
    return runs[0].begin == 0 ? term : where(column < static_cast<double>(runs[0].begin), 0, term);
  }

  Term mask(ir::RandomOp random, std::int64_t shift) {
    const double probability = random.getP().convertToDouble();
    const Term is_below =
        source_.expression.uniform(positions_.at(random), shift, width_of(random) != 1) < probability;
    return random.getDistribution() == "bernoulli"
               ? is_below
               : where(is_below, 0, probability < 1 ? 1 / (1 - probability) : 0);
  }

  ir::FusionOp fusion_;
  KernelSource& source_;
  /// The operand that an input is, or the first that a random number reads.
  llvm::DenseMap<mlir::Value, int> positions_;
  llvm::DenseMap<std::pair<mlir::Value, std::int64_t>, Term> terms_;
};

}  // namespace

Term KernelSource::read(DType dtype, bool has_columns) {
  operands.push_back({dtype, has_columns});
  return expression.input(static_cast<int>(operands.size()) - 1, has_columns);
}

Term KernelSource::read_packed(const Quantization& quantization) {
  // The launch sees only a group's first byte.
  operands.push_back({.dtype = DType::u8, .quantization = quantization});
  return rounded(expression, expression.input(static_cast<int>(operands.size()) - 1, true),
                 quantization.decoded);
}

void KernelSource::write(Term term, DType dtype, bool has_columns) {
  operands.push_back({dtype, has_columns});
  results.push_back(term.node_in(expression));
}

KernelSource source_of(ir::FusionOp fusion) {
  KernelSource source;
  FusionReader reader(fusion, source);
  for (const mlir::Value output : fusion.yielded())
    source.write(reader.term_of(output, 0), ir::type_of(output).dtype, fusion.has_columns(output));
  return source;
}

}  // namespace baton::codegen
