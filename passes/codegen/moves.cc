#include "passes/codegen/moves.h"

#include <algorithm>

#include "passes/codegen/target.h"
#include "runtime/engine/executor/arguments.h"

namespace baton::codegen {
namespace {

bool has_one_usable_result(const Instruction& instruction, const Function& function) {
  if (instruction.results.size() != 1 || instruction.results[0] < 0) return false;
  const TensorType& type = function.values[instruction.results[0]];
  return !type.shape.empty() && takes(Target::gpu, type.dtype);
}

/// `position` is that of the axis, which the start, the end and the step follow.
std::optional<std::int64_t> slice_start(const Instruction& slice, std::size_t position,
                                        std::int64_t columns) {
  const Size start = slice.arguments.at(position + 1).integer;
  if (!start.is_fixed() || slice.arguments.at(position + 3).integer != kOne) return std::nullopt;
  return std::max<std::int64_t>(0, start.fixed < 0 ? start.fixed + columns : start.fixed);
}

}  // namespace

std::vector<ColumnRun> column_runs(const Instruction& instruction, const Function& function) {
  const bool spreads = instruction.name == "aten::slice_backward";
  const bool joins = instruction.name == "aten::cat";
  if ((!spreads && !joins && instruction.name != "aten::slice.Tensor") ||
      !has_one_usable_result(instruction, function))
    return {};
  const TensorType& result = function.values[instruction.results[0]];
  const std::size_t position = spreads ? 2 : 1;
  const std::int64_t axis = instruction.arguments.at(position).integer.fixed;
  const std::vector<int> operands = values_in(instruction.arguments);
  // A single column would count as one number for its row.
  const auto is_wide = [&](int value) {
    const TensorType& type = function.values[value];
    return type.dtype == result.dtype && type.shape.size() == result.shape.size() &&
           type.shape.back().is_fixed() && type.shape.back().fixed > 1;
  };
  if ((axis != -1 && axis + 1 != std::ssize(result.shape)) || !is_wide(instruction.results[0]) ||
      !std::ranges::all_of(operands, is_wide))
    return {};
  const auto width = [&](int value) { return function.values[value].shape.back().fixed; };
  std::vector<ColumnRun> runs;
  if (joins) {
    for (const int value : operands) {
      const std::int64_t begin = runs.empty() ? 0 : runs.back().end;
      runs.push_back({value, begin, begin + width(value), -begin});
    }
  } else if (const auto start = slice_start(instruction, position,
                                            spreads ? result.shape.back().fixed : width(operands[0]))) {
    runs.push_back(spreads ? ColumnRun{operands[0], *start, *start + width(operands[0]), -*start}
                           : ColumnRun{operands[0], 0, result.shape.back().fixed, *start});
  }
  return runs;
}

bool regroups_rows(const Instruction& instruction, const Function& function) {
  if (instruction.name != "aten::reshape" || !has_one_usable_result(instruction, function)) return false;
  const std::vector<Size>& from = function.values[instruction.arguments[0].value].shape;
  return !from.empty() && from.back() == function.values[instruction.results[0]].shape.back();
}

bool draws_mask(const Instruction& instruction, const Function& function) {
  if (instruction.opcode != Instruction::Opcode::random || !has_one_usable_result(instruction, function) ||
      (instruction.name != "dropout" && instruction.name != "bernoulli"))
    return false;
  const TensorType& type = function.values[instruction.results[0]];
  return !type.has_rows() || instruction.rows.axis + 1 < std::ssize(type.shape);
}

}  // namespace baton::codegen
