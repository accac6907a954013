#include "driver/check/reference.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>

#include "compiler/ir/location.h"
#include "compiler/tracer/interception.h"
#include "runtime/engine/step/assignment.h"

namespace baton {
namespace {

struct Whereabouts : RunObserver {
  void enter(const Place& next) override { place = next; }

  Place place;
};

/// What the program's random instruction `stream` draws for the whole batch. Undefined if it has none.
at::Tensor draws_of(const Program& program, std::int64_t stream, const CheckRequest& request) {
  std::vector<at::Tensor> batch;
  batch.reserve(program.inputs.size());
  for (const Input& input : program.inputs) batch.push_back(request.batch.at(input.name));
  const Microbatch samples{.count = batch.empty() ? program.batch_size : batch[0].size(0),
                           .variables = lengths_in(program.inputs, batch)};
  for (const Function& function : program.functions) {
    for (Instruction instruction : function.instructions) {
      if (instruction.opcode != Instruction::Opcode::random ||
          instruction.arguments[0].integer.fixed != stream)
        continue;
      const TensorType type = function.values.at(std::exchange(instruction.results.at(0), 0));
      const Program alone{
          .batch_size = program.batch_size,
          .slots = {{type}},
          .functions = {{.values = {type}, .instructions = {instruction}, .results = {{0, 0}}}},
          .ranks = {{.actions = {{.microbatch = 0}}}}};
      const c10::impl::ExcludeDispatchKeyGuard plainly(c10::DispatchKey::PreDispatch);
      WeightStore weights;
      Executor executor(alone, 0, weights, at::kCPU);
      executor.begin_step({.seed = request.seed, .samples = samples.count});
      return executor.call(0, samples, {}).at(0).clone();
    }
  }
  return {};
}

bool shares_statistics(const Program& program) {
  return std::ranges::any_of(program.functions, [](const Function& function) {
    return std::ranges::count(function.instructions, MeshAxis::replica, &Instruction::over) > 0;
  });
}

std::optional<tracing::Stack> batch_norm_by_microbatch(const Program& program, tracing::Call& call) {
  if (!call.family().ends_with("batch_norm") && call.family() != "_native_batch_norm_legit")
    return std::nullopt;
  if (program.microbatches == 1 || shares_statistics(program) || !call["training"].toBool())
    return std::nullopt;
  const c10::impl::ExcludeDispatchKeyGuard plainly(c10::DispatchKey::PreDispatch);
  const at::Tensor input = call.tensor("input");
  if (input.size(0) % program.batch_size != 0) return std::nullopt;
  const std::int64_t per_sample = input.size(0) / program.batch_size;
  std::vector<at::Tensor> parts;
  tracing::Stack results;
  for (int microbatch = 0; microbatch < program.microbatches; ++microbatch) {
    const SampleRange samples = program.samples_of(microbatch, program.batch_size);
    if (samples.count == 0) continue;
    call["input"] = input.narrow(0, samples.first * per_sample, samples.count * per_sample);
    results = call.run();
    parts.push_back(results[0].toTensor());
  }
  results[0] = at::cat(parts);
  return results;
}

}  // namespace

StepGradients reference_gradients(Model& model, const Program& program, const CheckRequest& request,
                                  Kinks* kinks) {
  std::vector<ModelOutput> outputs;
  {
    // Autograd then follows the ATen calls within a scan, without a warning.
    using torch::autograd::AutogradFallbackMode;
    torch::autograd::setAutogradFallbackMode(AutogradFallbackMode::Nothing);
    const auto restore =
        c10::make_scope_exit([] { torch::autograd::setAutogradFallbackMode(AutogradFallbackMode::Warn); });
    std::int64_t streams = 0;
    Whereabouts observer;
    const tracing::Interception interception(
        [&](const tracing::RandomRequest& wanted) {
          const at::Tensor draws = draws_of(program, streams++, request);
          // Otherwise the loss does not depend on them.
          return draws.defined() ? draws.reshape(wanted.sizes) : at::ones(wanted.sizes, wanted.dtype);
        },
        [&](tracing::Call& call) {
          if (kinks != nullptr) kinks->align(call);
          return batch_norm_by_microbatch(program, call);
        },
        [&](const tracing::Call& /*call*/) {
          return request.float32_places.contains(ir::describe(observer.place));
        });
    outputs = run_model(
        model, request.trace, [&](const std::string& array) { return request.batch.at(array).clone(); },
        observer);
  }
  const at::Tensor loss = std::ranges::find(outputs, request.loss_output, &ModelOutput::name)->value;

  std::vector<std::string> names;
  std::vector<at::Tensor> weights;
  for (const ModelWeight& weight : model.weights()) {
    if (weight.role != WeightRole::trained) continue;
    names.push_back(weight.name);
    weights.push_back(weight.value);
  }
  const std::vector<at::Tensor> gradients = torch::autograd::grad(
      {loss}, weights, {}, /*retain_graph=*/false, /*create_graph=*/false, /*allow_unused=*/true);
  StepGradients result{.loss = loss.item<double>()};
  for (std::size_t index = 0; index < names.size(); ++index) {
    const at::Tensor& gradient = gradients[index];
    result.gradients[names[index]] =
        gradient.defined() && gradient.is_sparse() ? gradient.to_dense() : gradient;
  }
  return result;
}

}  // namespace baton
