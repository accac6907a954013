#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/app/job/job.h"
#include "runtime/app/training/batch_source.h"
#include "runtime/app/training/line.h"
#include "runtime/io/report/event_log.h"

namespace baton {

/// How the ranks of a run are spread over callers.
struct Callers {
  /// The ranks that have this rank's caller.
  int sharers = 1;
  /// Whether this rank is the first of them.
  bool is_first = true;
  /// With several callers: stores `text` for a batch's number unless another rank has, and gives what is
  /// stored.
  std::function<std::string(const std::string& part, std::int64_t number, const std::string& text)>
      first_said;
  /// With several callers: adds to a count that all ranks share, and gives the sum.
  std::function<std::int64_t(std::int64_t)> count_reads;
};

/// A batch that the caller has written to `file`. `name` stands for it in messages.
Dataset fed_data(const Job& job, const std::string& file, const std::string& name);

/// One rank's lines to the program of `--caller`. docs/architecture.md has the messages. Without that flag it
/// tells nobody. The job must outlive it and its batches.
class Caller {
 public:
  /// Takes the caller's commands, while its loader looks at the model.
  using Pause = std::function<void()>;

  Caller(const Job& job, Callers callers, int rank);

  const Line& line() const { return line_; }
  const Callers& callers() const { return callers_; }

  /// `checkpoint` is that of `after_step`. Throws a UserError if that was saved with another loader.
  std::unique_ptr<BatchSource> training_batches(std::int64_t after_step,
                                                const std::filesystem::path& checkpoint,
                                                const Pause& pause) const;
  std::unique_ptr<BatchSource> validation_batches(const Pause& pause = {});

  void tell_figures(std::int64_t step, std::int64_t epoch, const NamedNumbers& figures) const;
  /// Whether it wants a pause after each step and each validation.
  bool watches() const { return watches_; }
  /// Whether it will read the trained weights from `--out`.
  bool takes_weights() const { return takes_weights_; }

  // The caller may be gone for these, and any thread may call them.

  /// The checkpoint is this run's, and has its weights once it has a manifest.
  void tell_checkpoint(const std::filesystem::path& checkpoint) const;
  /// Its name in `--out`.
  void tell_result(const std::string& name) const;
  void tell_stopped(std::int64_t step) const;

 private:
  const Job& job_;
  Callers callers_;
  Line line_;
  bool watches_ = false;
  bool takes_weights_ = false;
  int passes_ = 0;
};

}  // namespace baton
