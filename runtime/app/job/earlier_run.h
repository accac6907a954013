#pragma once

#include <cstdint>
#include <filesystem>

namespace baton {

/// In `--out`, with a numbered folder for each run that is being replaced.
constexpr const char* kEarlierFolder = "baton.earlier";

/// Keeps the logs, checkpoints and best weights of the run in a folder until another has finished there. Its
/// final weights need no keeping, since they are replaced in one move.
class EarlierRun {
 public:
  /// For a run that starts after `step`. From 0 it moves the files away, but for what it reads; else it
  /// copies those that the run will shorten or replace.
  EarlierRun(std::filesystem::path out, std::int64_t step, bool reads_best);

  /// Whether the folder has anything that such a run would destroy.
  static bool is_at_risk(const std::filesystem::path& out, std::int64_t step);

  const std::filesystem::path& folder() const { return folder_; }
  /// Puts it back, unless the new run has saved anything. Returns whether it did.
  bool restore() const;

 private:
  std::filesystem::path kept(const std::filesystem::path& file) const;

  std::filesystem::path out_;
  std::int64_t step_;
  std::filesystem::path folder_;
};

}  // namespace baton
