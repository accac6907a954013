#include <ATen/core/Reduction.h>

#include "compiler/frontend/buffer_gradients.h"
#include "compiler/frontend/frontend.h"
#include "compiler/tracer/autocast.h"
#include "runtime/base/error/user_error.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using at::Tensor;

constexpr const char* kTarget = "target";

void check_declaration(const ModelInput& input, const Tensor& array) {
  if (input.dtype && *input.dtype != array.scalar_type()) {
    throw UserError(fmt::format("the model's input '{}' has the type {}, but the data has {}", input.name,
                                c10::toString(*input.dtype), c10::toString(array.scalar_type())),
                    "convert the array");
  }
  if (!input.sizes) return;
  const auto fits = [](std::int64_t declared, std::int64_t size) { return declared < 0 || declared == size; };
  if (std::ranges::equal(*input.sizes, array.sizes(), fits)) return;
  if (!input.sizes->empty() &&
      std::ranges::equal(*input.sizes | std::views::drop(1), array.sizes().slice(1), fits)) {
    throw UserError(
        fmt::format("the model was exported for batches of {} samples, not {}", input.sizes->front(),
                    array.size(0)),
        fmt::format("pass --batch-size {}, or export it with a dynamic batch axis", input.sizes->front()));
  }
  throw UserError(fmt::format("the model's input '{}' has the shape [{}], but a batch of the data has [{}]",
                              input.name, fmt::join(*input.sizes, ","), fmt::join(array.sizes(), ",")),
                  "reshape the array, or export the model for this shape (-1 is any size)");
}

const ModelOutput& prediction_among(const std::vector<ModelOutput>& outputs,
                                    const std::optional<std::string>& chosen) {
  std::vector<const ModelOutput*> floating;
  std::vector<std::string> lines;
  for (const ModelOutput& output : outputs) {
    const std::string index = std::to_string(lines.size());
    if (chosen ? *chosen == output.name || *chosen == index : output.name == "logits") return output;
    if (output.value.is_floating_point() && output.value.dim() > 0) floating.push_back(&output);
    lines.push_back(fmt::format("\n  {}  [{}]", output.name, fmt::join(output.value.sizes(), ",")));
  }
  if (!chosen && floating.size() == 1) return *floating[0];
  throw UserError(
      fmt::format("cannot tell which output --loss should compare with the target{}", fmt::join(lines, "")),
      floating.empty() ? "drop --loss if the model returns its loss itself"
                       : "name one of them with --loss-output");
}

/// Also takes the classes on the last axis, where sequence models have them.
Tensor classes_second(const Tensor& scores, const Tensor& target, std::optional<int> axis) {
  if (scores.dim() < 3) return scores;
  if (axis) return *axis == 1 ? scores : scores.movedim(-1, 1);
  if (target.dim() != scores.dim() - 1) return scores;
  const bool second = scores.sizes().slice(2) == target.sizes().slice(1);
  const bool last = scores.sizes().slice(0, target.dim()) == target.sizes();
  if (second && last) {
    throw UserError(fmt::format("the logits are [{}], so --loss cannot tell the classes from the tokens",
                                fmt::join(scores.sizes(), ",")),
                    "pass --class-axis last for a sequence model, or --class-axis 1 as in PyTorch's losses");
  }
  return last ? scores.movedim(-1, 1) : scores;
}

/// Labels often come as [n,1], and masks as [n,1,H,W].
Tensor without_class_axis(const Tensor& target, const Tensor& scores) {
  if (target.dim() != scores.dim() || target.dim() < 2 || target.sizes() == scores.sizes()) return target;
  return target.squeeze(target.size(1) == 1 && scores.size(1) > 1 ? 1 : -1);
}

Tensor classification_loss(const TraceRequest& request, const Tensor& output, const Tensor& given) {
  constexpr std::int64_t kUsuallyIgnored = -100;
  const Tensor target = without_class_axis(given, output);
  Tensor scores = classes_second(output, target, request.loss_settings.class_axis);
  Tensor labels = target.is_floating_point()
                      ? target
                      : target.to(target.sizes() == output.sizes() ? output.scalar_type() : at::kLong);
  if (!scores.is_same(output)) {
    scores = output.flatten(0, -2);
    labels = labels.dim() == output.dim() ? labels.flatten(0, -2) : labels.flatten();
  }
  const std::int64_t ignored = request.loss_settings.ignore_index.value_or(kUsuallyIgnored);
  if (request.loss == "nll") return at::nll_loss_nd(scores, labels, {}, at::Reduction::Mean, ignored);
  return at::cross_entropy_loss(scores, labels, {}, at::Reduction::Mean, ignored,
                                request.loss_settings.label_smoothing.value_or(0));
}

Tensor added_loss(const TraceRequest& request, const Tensor& prediction, Tensor target) {
  const std::string& name = request.loss.value();
  const Tensor output = prediction.to(c10::promoteTypes(prediction.scalar_type(), at::kFloat));
  if (name == "cross_entropy" || name == "nll") return classification_loss(request, output, target);
  // A table's one-hot columns have been read as the number of the class.
  if (name.starts_with("bce") && target.scalar_type() == at::kLong && target.dim() == 1 &&
      output.dim() == 2 && output.size(1) > 1)
    target = at::zeros_like(output).scatter(1, target.unsqueeze(1), 1);
  // Broadcasting would silently compare every sample with every other.
  if (output.numel() != target.numel() || output.squeeze().sizes() != target.squeeze().sizes()) {
    throw UserError(
        fmt::format("--loss {} compares an output of the shape [{}] with a target of the shape [{}]", name,
                    fmt::join(output.sizes(), ","), fmt::join(target.sizes(), ",")),
        "give the target the output's shape");
  }
  const Tensor wanted = target.reshape(output.sizes()).to(output.scalar_type());
  if (name == "mse") return at::mse_loss(output, wanted);
  if (name == "l1") return at::l1_loss(output, wanted);
  if (name == "bce") return at::binary_cross_entropy(output, wanted);
  if (name == "bce_with_logits") return at::binary_cross_entropy_with_logits(output, wanted);
  throw UserError(fmt::format("there is no loss '{}'", name),
                  "use cross_entropy, nll, mse, l1, bce or bce_with_logits");
}

}  // namespace

std::vector<std::string> bind_inputs(const Model& model, const TraceRequest& request) {
  std::set<std::string> unused;
  for (const std::string& name : std::views::keys(request.arrays)) unused.insert(name);
  if (request.loss && unused.erase(kTarget) == 0) {
    throw UserError(fmt::format("--loss compares with the array '{}', but the data has only {}", kTarget,
                                fmt::join(unused, ", ")),
                    "pass --bind target=ARRAY, or store the labels under that name");
  }
  std::vector<std::string> arrays;
  std::vector<std::string> missing;
  for (const ModelInput& input : model.inputs()) {
    const bool found = request.arrays.contains(input.name);
    arrays.push_back(found ? input.name : "");
    unused.erase(input.name);
    if (!found && !input.optional) missing.push_back(input.name);
  }
  if (missing.empty()) return arrays;
  // Exporters rename inputs, and with one of each nothing can be mixed up.
  if (arrays.size() == 1 && unused.size() == 1 && *unused.begin() != kTarget) return {*unused.begin()};
  throw UserError(
      fmt::format("the model takes '{}', but the data has the arrays {}", fmt::join(missing, "' and '"),
                  fmt::join(std::views::keys(request.arrays), ", ")),
      fmt::format("pass --bind {}=ARRAY, or name each array after the input that it feeds", missing.front()));
}

std::vector<ModelOutput> run_model(Model& model, const TraceRequest& request,
                                   const std::function<Tensor(const std::string&)>& array,
                                   RunObserver& observer) {
  const at::AutoGradMode with_gradients(true);
  const tracing::Autocast autocast(to_torch(request.precision), request.device == "cuda");
  std::vector<Tensor> inputs;
  for (const std::string& name : bind_inputs(model, request)) {
    inputs.push_back(name.empty() ? Tensor() : array(name));
    if (!name.empty()) check_declaration(model.inputs()[inputs.size() - 1], inputs.back());
  }
  std::vector<ModelOutput> outputs = model.run(inputs, observer);
  refuse_gradients_through_buffers(model, outputs);
  for (ModelOutput& output : outputs) {
    if (output.name.empty()) output.name = "0";
  }
  if (!request.loss) return outputs;
  observer.enter({.module = "--loss"});
  const ModelOutput& prediction = prediction_among(outputs, request.loss_output);
  return {{"loss", added_loss(request, prediction.value, array(kTarget))},
          {prediction.name == "loss" ? "0" : prediction.name, prediction.value}};
}

}  // namespace baton
