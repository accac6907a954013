// Teaches a model to tell three spirals apart, from points that it draws as it goes.

#include <baton.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

namespace {

constexpr int kSpirals = 3;

std::int64_t draw_points(std::int64_t step, baton::api::Batch& batch) {
  std::mt19937_64 generator(step);
  const std::span<float> points = batch.floats("x");
  const std::span<std::int64_t> labels = batch.integers("target");
  for (std::int64_t sample = 0; sample < batch.capacity(); ++sample) {
    labels[sample] = sample % kSpirals;
    const float radius = std::uniform_real_distribution(0.1F, 1.0F)(generator);
    const float angle =
        2 * std::numbers::pi_v<float> * (radius + (static_cast<float>(labels[sample]) / kSpirals));
    points[2 * sample] = radius * std::cos(angle);
    points[(2 * sample) + 1] = radius * std::sin(angle);
  }
  return batch.capacity();
}

}  // namespace

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("usage: spirals MODEL STEPS");
  const std::int64_t steps = std::stoll(words[2]);
  baton::api::compile({words[1], "--input", "x=f32[n,2]", "--input", "target=i64[n]", "--loss",
                       "cross_entropy", "--stages", "2", "-o", "model.baton"});
  const baton::api::TrainingOptions options{
      .optimizer = baton::api::Optimizer::adam, .learning_rate = 0.01, .weights = "weights.safetensors"};
  const auto source = [steps](std::int64_t step, baton::api::Batch& batch) {
    return step > steps ? 0 : draw_points(step, batch);
  };
  baton::api::train("model.baton", options, source, [](const baton::api::StepResult& result) {
    if (result.step == 1 || result.step % 100 == 0)
      std::cout << "step " << result.step << "  loss " << result.loss << "\n";
  });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
