#pragma once

#include <filesystem>

#include "runtime/data/safetensors.h"

namespace baton {

/// Marks the shards of a folder that Baton wrote, and so may replace.
inline const Metadata kWrittenByBaton = {{"baton.result", "model"}};

bool is_written_by_baton(const std::filesystem::path& folder);
/// Throws a UserError if something other than an empty folder or an earlier result is at `folder`.
void check_replaceable(const std::filesystem::path& folder);

/// A model folder in the making. It appears under its name whole, or not at all.
class FolderDraft {
 public:
  explicit FolderDraft(const std::filesystem::path& folder);
  FolderDraft(const FolderDraft&) = delete;
  FolderDraft& operator=(const FolderDraft&) = delete;
  ~FolderDraft();

  const std::filesystem::path& path() const { return draft_; }
  /// Copies the configuration, the tokenizer and all else but weights, which would be stale.
  void copy_companions(const std::filesystem::path& base) const;
  void commit() const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path draft_;
};

}  // namespace baton
