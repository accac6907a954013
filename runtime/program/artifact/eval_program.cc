#include "runtime/program/artifact/eval_program.h"

#include <fmt/format.h>

#include <set>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/descriptor.h"
#include "runtime/base/names/names.h"

namespace baton {
namespace {

constexpr const char* kGiveEvalModel = "export the model in eval() mode too, and compile with --eval-model";

/// Evaluation turns off only the random numbers that are known to be masks.
void refuse_noise(const Program& program) {
  std::set<std::string> places;
  for (const Function& function : program.functions) {
    for (const Instruction& draw : function.instructions) {
      if (draw.opcode == Instruction::Opcode::random && draw.name != "dropout" && draw.name != "bernoulli")
        places.insert(draw.place.empty() ? "the model" : draw.place);
    }
  }
  if (places.empty()) return;
  throw UserError(
      fmt::format("random numbers are drawn in {}, and the model file does not say whether eval() "
                  "turns that off",
                  first_few({places.begin(), places.end()})),
      fmt::format("{}; if they are drawn in both modes, that may be the same file", kGiveEvalModel));
}

}  // namespace

std::vector<int> shared_weights(const Program& evaluation, const Program& training) {
  std::map<std::string, int> indices;
  for (int index = 0; index < std::ssize(training.weights); ++index) {
    const Weight& weight = training.weights[index];
    if (weight.role == WeightRole::constant && !weight.is_meta) continue;
    indices.emplace(weight.name, index);
    // What is left of the second name of a tied weight must not stand for it.
    for (const std::string& alias : weight.aliases) indices[alias] = index;
  }
  std::vector<int> shared;
  for (const Weight& weight : evaluation.weights) {
    const bool is_own = weight.role == WeightRole::constant && !weight.is_meta;
    shared.push_back(!is_own && indices.contains(weight.name) ? indices.at(weight.name) : -1);
    if (shared.back() >= 0 && weight.quantization &&
        weight.quantization != training.weights[shared.back()].quantization) {
      throw UserError(fmt::format("'{}' would be quantized otherwise than in training", weight.name),
                      "freeze the same weights in both modes, with requires_grad_(False)");
    }
  }
  return shared;
}

std::optional<Artifact> eval_program_of(const Artifact& artifact) {
  if (const std::optional<std::string> why = artifact.text(kNoEvalText))
    throw UserError("the model was compiled without its eval() mode, since " + *why, kGiveEvalModel);
  const std::optional<std::string> bytes = artifact.text(kEvalProgramText);
  if (!bytes) {
    refuse_noise(artifact.program());
    return std::nullopt;
  }
  constexpr const char* kName = "the artifact's eval() program";
  const Descriptor file = memory_file("baton-eval");
  file.write(*bytes, kName);
  Artifact evaluation(fmt::format("/proc/self/fd/{}", file.get()), kName);
  if (evaluation.program().ranks.size() != artifact.program().ranks.size())
    throw UserError(fmt::format("{} is for another number of ranks", kName), "compile the model again");
  return evaluation;
}

}  // namespace baton
