#include "runtime/engine/step/evaluator.h"

#include <ATen/ATen.h>

#include "runtime/engine/executor/evaluation.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

/// The places of the label counts, from the end of the metrics.
constexpr int kCorrect = 3, kCounted = 2, kWeight = 1;

}  // namespace

Evaluator::Evaluator(RankLoop& loop, bool predicts, std::int64_t kept_samples)
    : loop_(loop), names_(loop.roles().metrics) {
  names_.insert(names_.end(), {kCorrectLabels, kCountedLabels, kLabelWeight});
  sums_.resize(names_.size());
  average_replicas_buffers();
  if (predicts) output_types_ = operand_types(loop.program(), Instruction::Opcode::predict);
  for (const auto& [name, type] : output_types_) {
    if (loop.transport().rank() == 0 && kept_samples > 0)
      predictions_[name] = at::zeros(type.sizes(kept_samples), to_torch(type.dtype));
  }
}

// The saved weights hold this mean too. Running statistics move linearly, so taking it early changes nothing
// there.
void Evaluator::average_replicas_buffers() {
  for (const int buffer : loop_.written_buffers()) {
    const std::vector<int>& writers = loop_.roles().writers[buffer];
    at::Tensor& value = loop_.keeper().store().values[buffer];
    if (writers.size() == 1 || !value.is_floating_point() || value.numel() == 0) continue;
    value = value.div(std::ssize(writers)).contiguous();
    loop_.transport().all_reduce(value.view(-1), writers);
  }
}

std::map<std::string, at::Tensor> Evaluator::evaluate(Step batch) {
  const at::AutoDispatchBelowADInplaceOrView no_autograd;
  const std::int64_t samples = batch.samples;
  batch.predicting = !output_types_.empty();
  loop_.run_forward(std::move(batch));
  const at::Tensor parts = loop_.metrics().take(names_);
  loop_.sum_over_all_ranks(parts);
  const at::Tensor on_host = parts.cpu();
  const std::span values(on_host.const_data_ptr<double>(), names_.size());

  // A classification loss is a mean over its labels, which may be few or none in a batch.
  const bool classifies = counts_labels(loop_.program());
  const double weight = classifies ? values.end()[-kWeight] : static_cast<double>(samples);
  if (weight != 0) sums_[0] += weight * values[0];
  for (std::size_t i = 1; i < sums_.size(); ++i)
    sums_[i] += values[i] * (i + kCorrect < sums_.size() ? static_cast<double>(samples) : 1);
  std::map<std::string, at::Tensor> outputs = gather_predictions(samples);
  for (std::int64_t i = 0; i + kCorrect < std::ssize(names_); ++i) outputs[names_[i]] = on_host[i];
  weight_ += weight;
  samples_ += samples;
  return outputs;
}

std::map<std::string, at::Tensor> Evaluator::gather_predictions(std::int64_t samples) {
  std::map<std::string, at::Tensor> outputs;
  const std::vector<Prediction> own = loop_.take_predictions();
  for (const auto& [name, type] : output_types_) {
    const at::Tensor whole = at::zeros(type.sizes(loop_.assignment().whole.extent()),
                                       at::TensorOptions(to_torch(type.dtype)).device(loop_.device()));
    for (const Prediction& part : own) {
      if (part.name == name) whole.index_copy_(0, part.sample_numbers.to(whole.device()), part.value);
    }
    if (whole.numel() > 0) loop_.sum_over_all_ranks(whole.view(-1));
    outputs[name] = whole;
    if (!predictions_.contains(name)) continue;
    at::Tensor corner = predictions_[name].narrow(0, samples_, samples);
    for (std::int64_t axis = 1; axis < whole.dim(); ++axis) corner = corner.narrow(axis, 0, whole.size(axis));
    corner.copy_(whole);
  }
  return outputs;
}

NamedNumbers Evaluator::means() const {
  NamedNumbers means = {{names_[0], sums_[0] / weight_}};
  for (std::size_t i = 1; i + kCorrect < sums_.size(); ++i)
    means.emplace_back(names_[i], sums_[i] / static_cast<double>(samples_));
  if (counts_labels(loop_.program()) && std::ranges::count(names_, "accuracy") == 0) {
    means.emplace_back("accuracy", sums_.end()[-kCorrect] / sums_.end()[-kCounted]);
  }
  std::erase_if(means, [&](const auto& mean) {
    return mean.first.starts_with('$') || (mean.first == names_[0] && !loop_.roles().has_loss);
  });
  return means;
}

}  // namespace baton
