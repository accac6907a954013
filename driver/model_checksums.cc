#include "driver/model_checksums.h"

#include <ATen/ATen.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/Support/xxhash.h>
#include <torch/version.h>

#include <cmath>
#include <set>

#include "compiler/ir/constants.h"
#include "compiler/ir/structure.h"
#include "runtime/app/job/model_checksums.h"

namespace baton {
namespace {

/// Raise it when a change to a frontend or to the tracer gives some model another graph, or that model's
/// checkpoints will no longer resume.
constexpr int kTracerVersion = 1;

std::string checksum_of(llvm::StringRef text) { return fmt::format("{:016x}", llvm::xxh3_64bits(text)); }

/// CPUs differ in the last bits of what they compute, so floats are summed up and rounded.
std::string digest_of(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.detach().resolve_conj().contiguous().view(-1);
  if (!flat.is_floating_point() && !flat.is_complex())
    return checksum_of({static_cast<const char*>(flat.const_data_ptr()), flat.nbytes()});
  double sum = 0;
  for (const at::Tensor& piece : flat.split(1 << 20)) {
    const at::Tensor numbers =
        (piece.is_complex() ? at::real(piece) + at::imag(piece) : piece).to(at::kDouble);
    const at::Tensor tamed = numbers.nan_to_num().asinh();
    sum += ((tamed.abs() + tamed * 0.5) * at::arange(tamed.numel(), at::kDouble).sin_().add_(1.5))
               .sum()
               .item<double>();
  }
  return fmt::format("{:.4g}", sum);
}

std::string conditions_of(const Compilation& compilation) {
  const mlir::ModuleOp module = compilation.module();
  const CompileOptions& options = compilation.options();
  std::string text = fmt::format(
      "{} {} {} {} {} {}", kTracerVersion, TORCH_VERSION, options.model.extension().string(), options.device,
      static_cast<int>(options.precision), module->hasAttr(ir::kFixedBatch) ? options.batch_size : 0);
  for (const Input& input : ir::declared_inputs(module))
    text += fmt::format(" {}={}", input.name, to_string(input.type));
  if (std::ranges::any_of(compilation.model().weights(), &ModelWeight::is_meta)) text += " meta";
  return checksum_of(text).substr(0, 8);
}

std::string graph_checksum(const Compilation& compilation) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::DenseMap<mlir::Value, unsigned> numbers;
  for (mlir::Operation& op : ir::step_function(compilation.module()).front()) {
    if (mlir::isa<ir::CutOp>(op)) continue;
    stream << op.getName();
    if (auto constant = mlir::dyn_cast<ir::ConstantOp>(op)) {
      stream << digest_of(ir::contents_of(constant));
    } else {
      stream << op.getAttrDictionary();
    }
    for (const mlir::Value operand : op.getOperands()) stream << ' ' << numbers.lookup(operand);
    for (const mlir::Value result : op.getResults()) numbers.try_emplace(result, numbers.size());
  }
  // No checkpoint holds these.
  for (const ModelWeight& weight : compilation.model().weights()) {
    if (weight.role == WeightRole::constant && !weight.is_meta) stream << digest_of(weight.value);
  }
  return checksum_of(text);
}

/// What is applied to values that depend on parameters, without sizes, repeats and order: those change with
/// the lengths that a model was exported for.
std::string scalars_of(const Compilation& compilation) {
  // Masks are filled with the extremes of the type that is computed in.
  constexpr double kLeastMask = 1e4;
  std::set<std::string> parameters;
  for (const ModelWeight& weight : compilation.model().weights()) {
    if (weight.role == WeightRole::trained) parameters.insert(weight.name);
  }
  llvm::DenseSet<mlir::Operation*> reached;
  std::set<std::string> scalars;
  for (mlir::Operation& op : ir::step_function(compilation.module()).front()) {
    if (auto random = mlir::dyn_cast<ir::RandomOp>(op))
      scalars.insert(
          fmt::format("{} {:.6g}", random.getDistribution().str(), random.getP().convertToDouble()));
    auto read = mlir::dyn_cast<ir::ReadOp>(op);
    const auto is_reached = [&](mlir::Value operand) { return reached.contains(operand.getDefiningOp()); };
    if (read ? !parameters.contains(read.getWeight().str()) : llvm::none_of(op.getOperands(), is_reached))
      continue;
    reached.insert(&op);
    auto call = mlir::dyn_cast<ir::OperatorCall>(op);
    if (!call) continue;
    if (call.family().contains("loss")) scalars.insert(call.family().str());
    for (const Argument& argument : call.arguments()) {
      if (argument.kind == Argument::Kind::real && argument.real != 0 && std::abs(argument.real) < kLeastMask)
        scalars.insert(fmt::format("{} {:.6g}", call.family().str(), argument.real));
    }
  }
  return fmt::format("[{}]", fmt::join(scalars, ", "));
}

}  // namespace

std::map<std::string, std::string> model_checksums(Compilation& compilation) {
  compilation.run_through("trace");
  return {{kTraceConditionsText, conditions_of(compilation)},
          {kGraphChecksumText, graph_checksum(compilation)},
          {kScalarsText, scalars_of(compilation)}};
}

}  // namespace baton
