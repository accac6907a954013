#include "runtime/app/training/stored_batches.h"

namespace baton {
namespace {

std::shared_ptr<const Dataset> borrowed(const Dataset& data) { return {std::shared_ptr<void>(), &data}; }

class TrainingBatches final : public BatchSource {
 public:
  TrainingBatches(const Job& job, std::int64_t after_step)
      : job_(job), order_(job.order), step_(after_step) {}

  std::optional<Batch> next() override {
    if (step_ >= job_.steps) return std::nullopt;
    const IndexSpan samples = order_.samples_of(++step_);
    const std::int64_t epoch = order_.epoch_of(step_);
    return Batch{step_,
                 {.epoch = epoch, .ends_epoch = step_ % job_.order.steps_per_epoch() == 0},
                 borrowed(job_.data),
                 {samples.begin(), samples.end()},
                 order_.seed_of(epoch)};
  }

 private:
  const Job& job_;
  SampleOrder order_;
  std::int64_t step_;
};

class ValidationBatches final : public BatchSource {
 public:
  explicit ValidationBatches(const Job& job) : job_(job), samples_(job.validation_samples()) {}

  std::optional<Batch> next() override {
    const std::int64_t first = step_ * job_.order.batch_size;
    if (first >= std::ssize(samples_)) return std::nullopt;
    const std::int64_t end = std::min(first + job_.order.batch_size, std::ssize(samples_));
    return Batch{.step = ++step_,
                 .data = borrowed(job_.validation_data ? *job_.validation_data : job_.data),
                 .samples = {samples_.begin() + first, samples_.begin() + end}};
  }

 private:
  const Job& job_;
  std::vector<std::int64_t> samples_;
  std::int64_t step_ = 0;
};

}  // namespace

std::unique_ptr<BatchSource> stored_training_batches(const Job& job, std::int64_t after_step) {
  return std::make_unique<TrainingBatches>(job, after_step);
}

std::unique_ptr<BatchSource> stored_validation_batches(const Job& job) {
  return std::make_unique<ValidationBatches>(job);
}

}  // namespace baton
