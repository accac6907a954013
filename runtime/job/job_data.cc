#include "runtime/job/job_data.h"

#include <fmt/format.h>

#include <sstream>

#include "runtime/error/user_error.h"
#include "runtime/names/names.h"

namespace baton {
namespace {

/// Weights that are evaluated know their classes best, and then the artifact does.
DataOptions with_classes_of(const Artifact& artifact, DataOptions options) {
  const std::optional<std::string> text = artifact.text(kClassesText);
  if (options.classes || !text) return options;
  options.classes.emplace();
  std::istringstream lines(*text);
  for (std::string name; std::getline(lines, name);) options.classes->push_back(name);
  return options;
}

}  // namespace

Dataset open_training_data(const Artifact& artifact, const RunOptions& options) {
  return Dataset(options.data, with_classes_of(artifact, options.reading));
}

Dataset open_validation_data(const RunOptions& options, const Dataset& training) {
  DataOptions reading = options.reading;
  reading.classes = training.classes();
  Dataset data(options.val_data, reading);
  const auto& columns = training.columns();
  if (data.columns() != columns && std::ranges::is_permutation(data.columns(), columns)) {
    throw UserError(fmt::format("{} has the columns of {} in another order", data.path().string(),
                                training.path().string()),
                    fmt::format("order them alike: {}", first_few(columns)));
  }
  return data;
}

}  // namespace baton
