#pragma once

#include <filesystem>

#include "runtime/io/weights/weight_files.h"

namespace baton {

/// Marks the shards of a folder that Baton wrote, and so may replace.
inline const Metadata kWrittenByBaton = {{"baton.result", "model"}};

bool is_written_by_baton(const std::filesystem::path& folder);
/// Throws a UserError if something other than an empty folder or an earlier result is at `folder`.
void check_replaceable(const std::filesystem::path& folder);

/// Throws a UserError if one of them cannot be read.
void check_companions(const WeightFiles& base);

/// A model folder in the making. It appears under its name whole, or not at all.
/// What the user has added to an earlier result stays.
class FolderDraft {
 public:
  explicit FolderDraft(const std::filesystem::path& folder);
  FolderDraft(const FolderDraft&) = delete;
  FolderDraft& operator=(const FolderDraft&) = delete;
  ~FolderDraft();

  const std::filesystem::path& path() const { return draft_; }
  /// Adds the companions of `base`, and puts the folder in place. `dtype` is the model's, and `was_converted`
  /// whether it is not that of the base's weights. After a failure the weights stay, where the error says.
  void commit(const WeightFiles& base, c10::ScalarType dtype, bool was_converted) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path draft_;
};

}  // namespace baton
