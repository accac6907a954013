#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "runtime/app/job/job.h"
#include "runtime/app/training/batch_source.h"
#include "runtime/base/file/descriptor.h"
#include "runtime/io/report/event_log.h"

namespace baton {

/// How the ranks of a run are spread over callers.
struct Callers {
  /// The ranks that have this rank's caller.
  int sharers = 1;
  /// With several callers: stores `text` for a batch's number unless another rank has, and gives what is
  /// stored.
  std::function<std::string(const std::string& part, std::int64_t number, const std::string& text)>
      first_said;
};

/// One rank's lines to the program of `--caller`. docs/architecture.md has the messages. Without that flag it
/// tells nobody. The job must outlive it and its batches.
class Caller {
 public:
  Caller(const Job& job, Callers callers, int rank);

  /// `checkpoint` is that of `after_step`. Throws a UserError if that was saved with another loader.
  std::unique_ptr<BatchSource> training_batches(std::int64_t after_step,
                                                const std::filesystem::path& checkpoint) const;
  std::unique_ptr<BatchSource> validation_batches();

  /// False if the caller wants the run to stop.
  bool tell_figures(std::int64_t step, std::int64_t epoch, const NamedNumbers& figures) const;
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
  Descriptor line_;
  /// Whether it answers each step's figures.
  bool answers_ = false;
  bool takes_weights_ = false;
  int passes_ = 0;
};

}  // namespace baton
