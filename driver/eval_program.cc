#include "driver/eval_program.h"

#include <fmt/format.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>

#include "runtime/base/error/user_error.h"
#include "runtime/program/artifact/eval_program.h"

namespace baton {
namespace {

/// On the mesh of `program`, so that its ranks can run both.
CompileOptions options_for_evaluation(CompileOptions options, const Program& program) {
  if (!options.eval_model.empty()) options.model = options.eval_model;
  options.quiet = true;
  options.split_at.clear();
  options.costs.clear();
  LayoutRequest& layout = options.layout;
  layout.replicas.clear();
  for (const RankProgram& rank : program.ranks) {
    layout.replicas.resize(std::max<std::size_t>(layout.replicas.size(), rank.stage + 1));
    layout.replicas[rank.stage] =
        std::max(layout.replicas[rank.stage], (rank.replica / program.context_parallel) + 1);
  }
  layout.stages = static_cast<int>(layout.replicas.size());
  layout.tensor_parallel = program.tensor_parallel();
  layout.expert_parallel = program.expert_parallel();
  layout.context_parallel = program.context_parallel;
  layout.sequence_chunks = program.sequence_chunks;
  layout.shard = program.shard;
  layout.devices.reset();
  layout.memory.reset();
  layout.recompute = Recompute::none;
  return options;
}

/// Leaves out the contents of all that a run takes from `training`.
void share_weights(Program& evaluation, const Program& training) {
  const auto refuse = [](const Weight& weight) {
    throw UserError(fmt::format("'{}' is missing, or has another shape", weight.name),
                    "export the same model in both modes, with persistent=True for a buffer that changes");
  };
  const std::vector<int> shared = shared_weights(evaluation, training);
  for (const auto [weight, index] : llvm::zip(evaluation.weights, shared)) {
    if (index < 0) continue;
    if (weight.type.shape != training.weights[index].type.shape) refuse(weight);
    weight.is_meta = true;
  }
  std::set<std::string> written;
  for (const Function& function : training.functions) {
    for (const Instruction& instruction : function.instructions) {
      if (instruction.opcode == Instruction::Opcode::write) written.insert(instruction.name);
    }
  }
  const std::set<int> found(shared.begin(), shared.end());
  for (const auto [index, weight] : llvm::enumerate(training.weights)) {
    // Otherwise its first value could be a constant of the graph.
    if ((weight.role == WeightRole::trained || written.contains(weight.name)) &&
        !found.contains(static_cast<int>(index)))
      refuse(weight);
  }
}

std::string artifact_bytes(const Compilation& compilation, const Emitted& emitted) {
  llvm::SmallString<128> path;
  if (const std::error_code failure = llvm::sys::fs::createTemporaryFile("baton-eval", "baton", path))
    throw std::system_error(failure, "cannot make a temporary file");
  const llvm::FileRemover remover(path);
  write_artifact(path.c_str(), emitted.program, {}, compilation.contents(emitted));
  const auto contents = llvm::MemoryBuffer::getFile(path);
  if (!contents) throw std::system_error(contents.getError(), "cannot read a temporary file");
  return contents.get()->getBuffer().str();
}

}  // namespace

std::map<std::string, std::string> eval_texts(const Compilation& training, const Program& program) {
  const CompileOptions& given = training.options();
  if (!given.no_eval.empty()) return {{kNoEvalText, given.no_eval}};
  if (given.eval_model.empty() && !training.model().has_eval_code()) return {};
  const CompileOptions options = options_for_evaluation(given, program);
  try {
    Compilation compilation(options);
    compilation.model().eval();
    Emitted emitted = compilation.finish();
    share_weights(emitted.program, program);
    return {{kEvalProgramText, artifact_bytes(compilation, emitted)}};
  } catch (const UserError& error) {
    throw UserError(fmt::format("in eval() mode, {}", error.what()), error.help());
  }
}

}  // namespace baton
