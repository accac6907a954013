#include "runtime/engine/optim/matrix_updates.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace baton {
namespace {

using at::Tensor;

Tensor zeros_at_first(OptimizerState& state, const std::string& name, const Tensor& like) {
  Tensor& entry = state["whole." + name];
  if (!entry.defined()) entry = at::zeros_like(like);
  return entry;
}

/// Five Newton-Schulz iterations.
Tensor orthogonalized(const Tensor& matrix) {
  constexpr std::array kCoefficients = {3.4445, -4.7750, 2.0315};
  if (matrix.size(0) > matrix.size(1)) return orthogonalized(matrix.t()).t();
  Tensor result = matrix.to(at::kBFloat16);
  result = result / result.norm().clamp_min(1e-7);
  for (int iteration = 0; iteration < 5; ++iteration) {
    const Tensor gram = result.mm(result.t());
    result =
        result.addmm(gram.addmm(gram, gram, kCoefficients[1], kCoefficients[2]), result, kCoefficients[0]);
  }
  return result;
}

void muon_step(const Tensor& weight, const Tensor& gradient, OptimizerState& state,
               const Hyperparameters& group) {
  const double momentum = group.at("momentum");
  const Tensor average = zeros_at_first(state, "momentum_buffer", weight).lerp_(gradient, 1 - momentum);
  const double aspect = static_cast<double>(weight.size(0)) / static_cast<double>(weight.size(1));
  weight.mul_(1 - (group.at("lr") * group.at("weight_decay")))
      .sub_(orthogonalized(gradient.lerp(average, momentum)),
            group.at("lr") * std::sqrt(std::max(1.0, aspect)));
}

Tensor root_mean_square(const Tensor& tensor) { return tensor.norm() / std::sqrt(tensor.numel()); }

void adafactor_step(const Tensor& weight, const Tensor& gradient, OptimizerState& state,
                    const Hyperparameters& group) {
  const double least = weight.scalar_type() == at::kDouble ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon();
  const auto step = zeros_at_first(state, "step", at::empty({})).add_(1).item<double>();
  const auto average = [&](const char* name, const Tensor& squares) {
    return zeros_at_first(state, name, squares).lerp_(squares, std::pow(step, -0.8));
  };
  Tensor variance = gradient.square();
  if (weight.dim() > 1) {
    const Tensor rows = average("row_var", variance.mean(-1, true));
    variance = rows * average("col_var", variance.mean(-2, true)) / rows.mean(-2, true).clamp_min(least);
  } else {
    variance = average("variance", variance);
  }
  const Tensor direction = gradient * variance.clamp_min(least * least).rsqrt_();
  const Tensor size =
      root_mean_square(weight).clamp_min(1e-3) * std::min(group.at("lr"), 1 / std::sqrt(step));
  weight.mul_(1 - (group.at("lr") * group.at("weight_decay")))
      .sub_(direction.mul_(size / root_mean_square(direction).clamp_min(1)));
}

}  // namespace

UpdateFunction muon() { return {.is_elementwise = false, .apply = muon_step}; }

UpdateFunction adafactor() { return {.is_elementwise = false, .apply = adafactor_step}; }

std::vector<bool> hidden_matrices(const Program& program) {
  static const std::set<std::string_view> matmuls = {"aten::mm", "aten::addmm", "aten::bmm",
                                                     "baton::head_loss"};
  const auto indices = indices_by_name(program.weights);
  std::vector<bool> hidden(program.weights.size());
  // The chunk and the weight of the last matmul.
  std::pair last(-1, -1);
  for (const Function& function : program.functions) {
    if (function.phase != Phase::forward) continue;
    // The values that are a matrix, or a view or a cast of one.
    std::map<int, int> weights;
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == Instruction::Opcode::read) {
        const int index = indices.at(instruction.name);
        if (program.weights[index].is_parameter() && program.weights[index].type.shape.size() == 2)
          weights[instruction.results.at(0)] = index;
      }
      const std::vector<int> operands = values_in(instruction.arguments);
      for (const int operand : operands) {
        if (!weights.contains(operand)) continue;
        if (operands.size() == 1 && instruction.results.size() == 1)
          weights[instruction.results[0]] = weights[operand];
        if (!matmuls.contains(instruction.name)) continue;
        hidden[weights[operand]] = true;
        if (function.chunk >= last.first) last = {function.chunk, weights[operand]};
      }
    }
  }
  if (last.second >= 0) hidden[last.second] = false;
  return hidden;
}

}  // namespace baton
