#include "runtime/app/job/job_data.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <sstream>

#include "runtime/base/error/user_error.h"
#include "runtime/io/data/classes.h"
#include "runtime/io/data/preparation.h"
#include "runtime/io/weights/weight_files.h"

namespace baton {
namespace {

/// Trained weights know their classes and columns best, and then the artifact does.
DataOptions reading_for(const Artifact& artifact, const RunOptions& options) {
  DataOptions reading = options.reading;
  if (reading.columns.empty())
    reading.columns = names_in({{kColumnsText, artifact.text(kColumnsText).value_or("")}}, kColumnsText);
  const std::optional<std::string> text = artifact.text(kClassesText);
  if (reading.classes || !text) return reading;
  std::vector<std::string>& classes = reading.classes.emplace();
  std::istringstream lines(*text);
  for (std::string name; std::getline(lines, name);) classes.push_back(name);
  if (are_numbers(classes) && reading.classes_as_text && !options.init_from.empty())
    std::ranges::sort(classes);
  return reading;
}

void check_class_order(const Dataset& data, const RunOptions& options) {
  const std::vector<std::string>& classes = data.classes();
  const bool is_settled = options.reading.classes || options.reading.classes_by_value;
  if (is_settled || std::ranges::is_sorted(classes) || !std::filesystem::is_directory(data.path()) ||
      !are_numbers(classes))
    return;
  throw UserError(
      fmt::format("{} does not list its classes, and the folders in {} can be numbered in two ways",
                  options.init_from.back(), data.path().string()),
      "pass --classes-as-text if it was trained with 10 before 2, as by torchvision's ImageFolder, "
      "and else --classes-by-value");
}

/// The flag cannot be taken over, since new data may be normalized already.
void check_normalization(const RunOptions& options) {
  if (!options.reading.normalize.empty() || options.reading.is_resumed || options.fed_batches) return;
  const WeightFiles weights(options.init_from.back());
  DataOptions trained;
  recall_preparation(weights.metadata, weights.path, trained);
  if (trained.normalize.empty()) return;
  const std::string flag = fmt::format("--normalize {}", fmt::join(trained.normalize, ","));
  throw UserError(fmt::format("{} was trained with {}, which is not given now", weights.path.string(), flag),
                  fmt::format("pass {}, or --normalize 0,1 to leave the data as it is", flag));
}

}  // namespace

Dataset open_training_data(const Artifact& artifact, const RunOptions& options) {
  Dataset data(options.data, reading_for(artifact, options));
  if (!options.init_from.empty())
    options.eval ? check_class_order(data, options) : check_normalization(options);
  return data;
}

Dataset open_validation_data(const RunOptions& options, const Dataset& training) {
  DataOptions reading = options.reading;
  reading.classes = training.classes();
  reading.earlier_classes.clear();
  reading.columns = training.columns();
  return Dataset(options.val_data, reading);
}

}  // namespace baton
