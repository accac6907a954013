#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

// Compiles and trains a model from a C++ program. Every failure is a std::exception that says what to do.
namespace baton::api {

/// Does what `baton compile` does with these words, such as `{"model.pt", "--stages", "2", "-o",
/// "model.baton"}`.
void compile(const std::vector<std::string>& words);

/// Room for one batch.
class Batch {
 public:
  virtual ~Batch() = default;

  /// The batch size that the model was compiled for.
  virtual std::int64_t capacity() const = 0;
  /// An input's elements, sample after sample. Each throws if the input has another type.
  virtual std::span<float> floats(const std::string& input) = 0;
  virtual std::span<std::int64_t> integers(const std::string& input) = 0;
  /// For an input of any type.
  virtual std::span<std::byte> bytes(const std::string& input) = 0;
};

/// Fills the batch of a step, which counts from 1, and returns its samples. None end the training.
using DataSource = std::function<std::int64_t(std::int64_t step, Batch& batch)>;

struct StepResult {
  std::int64_t step = 0;
  double loss = 0;
};

enum class Optimizer : std::uint8_t { sgd, adam, adamw };

struct TrainingOptions {
  Optimizer optimizer = Optimizer::sgd;
  double learning_rate = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  std::optional<double> clip_norm;
  std::uint64_t seed = 0;
  /// Where the trained weights go, as safetensors. If it is empty, they are not saved.
  std::filesystem::path weights;
};

/// Trains a CPU artifact with each rank as a thread of this process. The two functions are called on those
/// threads, but never at the same time, and each in the order of the steps.
/// If either throws, or a step's gradients are not finite, the last good step's weights are saved before that
/// is thrown.
void train(const std::filesystem::path& artifact, const TrainingOptions& options, const DataSource& source,
           const std::function<void(const StepResult&)>& on_step);

}  // namespace baton::api
