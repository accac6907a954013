#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "runtime/app/job/run_options.h"
#include "runtime/engine/optim/options.h"
#include "runtime/io/data/dataset.h"
#include "runtime/io/data/preparation.h"
#include "runtime/io/data/sample_order.h"
#include "runtime/io/weights/given_weights.h"
#include "runtime/io/weights/weight_source.h"
#include "runtime/program/artifact/artifact.h"

namespace baton {

/// What a run trains, on what, and for how long.
class Job {
 public:
  /// Opens the data. Throws a UserError if the options cannot work with it.
  Job(Artifact compiled, RunOptions flags);

  /// The checks that read whole files. Throws a UserError.
  void check_files() const;
  /// With the ties that only the given weights show.
  const Program& program() const { return program_ ? *program_ : artifact.program(); }
  const Program& eval_program() const {
    if (eval_program_) return *eval_program_;
    return eval_artifact ? eval_artifact->program() : program();
  }
  /// With one that computes the same, before anything refers to the old one.
  void replace_program(Program other) { program_ = std::move(other); }
  void replace_eval_program(Program other) { eval_program_ = std::move(other); }
  /// The weights before the first step: those of `--init-from`, and else the artifact's.
  WeightSource initial_weights() const;
  /// Whether the result is a folder like that of `--init-from`.
  bool writes_model_folder() const {
    return given && given->model_folder() != nullptr && !options.only_trained;
  }
  UpdateOptions update_options() const;
  bool validation_is_fed() const {
    return options.eval ? options.fed_batches.has_value() : options.fed_validation;
  }
  /// Of `validation_data`, or else of `data`. None if the caller feeds them.
  std::vector<std::int64_t> validation_samples() const;
  bool validates() const { return validation_data || order.held_out > 0; }
  bool validates_after(std::int64_t step, std::int64_t epoch, bool ends_epoch) const;
  /// Whether the caller's loader decides the last step. `steps` is then only what its length promises.
  bool ends_with_loader() const { return options.fed_batches && !options.steps; }
  /// The files that the run keeps reading.
  std::vector<FileStamp> mapped_files() const;

  Artifact artifact;
  RunOptions options;
  Dataset data;
  std::optional<Dataset> validation_data;
  SampleOrder::Settings order;
  std::int64_t steps = 0;
  std::optional<GivenWeights> given;
  /// Where the job evaluates, and the model has other code for that.
  std::optional<Artifact> eval_artifact;

 private:
  void open_given_weights();
  void open_eval_program();

  std::optional<Program> program_;
  std::optional<Program> eval_program_;
};

}  // namespace baton
