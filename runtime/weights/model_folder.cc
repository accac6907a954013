#include "runtime/weights/model_folder.h"

#include <fmt/format.h>

#include <set>

#include "runtime/error/user_error.h"
#include "runtime/weights/weight_files.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

bool holds_weights(const fs::path& file) {
  static const std::set<fs::path> kExtensions = {
      ".bin",       ".ckpt", ".gguf", ".h5",  ".mlmodel", ".mlpackage",   ".msgpack", ".onnx",
      ".onnx_data", ".ot",   ".pt",   ".pt2", ".pth",     ".safetensors", ".tflite",  ".baton"};
  return kExtensions.contains(file.extension()) || file.string().ends_with(".index.json");
}

fs::path hidden_beside(const fs::path& folder, const char* ending) {
  return folder.parent_path() / ("." + folder.filename().string() + ending);
}

}  // namespace

bool is_written_by_baton(const fs::path& folder) {
  try {
    return WeightFiles(folder).metadata.contains(kWrittenByBaton.begin()->first);
  } catch (const UserError&) {
    return false;
  }
}

void check_replaceable(const fs::path& folder) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(folder, ignored);
  if (!fs::exists(status) ||
      (fs::is_directory(status) && (fs::is_empty(folder, ignored) || is_written_by_baton(folder))))
    return;
  throw UserError(
      fmt::format("the trained model would replace {}, which Baton did not write", folder.string()),
      "move it away, or write elsewhere");
}

FolderDraft::FolderDraft(const fs::path& folder)
    : folder_((fs::absolute(folder) / "").lexically_normal().parent_path()),
      draft_(hidden_beside(folder_, ".partial")) {
  check_replaceable(folder_);
  fs::remove_all(draft_);
  fs::create_directories(draft_);
}

FolderDraft::~FolderDraft() {
  std::error_code ignored;
  fs::remove_all(draft_, ignored);
}

void FolderDraft::copy_companions(const fs::path& base) const {
  // The trained weights matter more than a file that has gone since the run began.
  try {
    for (fs::recursive_directory_iterator entry(base), end; entry != end; ++entry) {
      const fs::path& from = entry->path();
      const bool is_a_run = entry->is_directory() && fs::exists(from / "metrics.jsonl");
      std::error_code ignored;
      if (from.filename().string().starts_with('.') || holds_weights(from) || is_a_run ||
          fs::equivalent(from, folder_, ignored)) {
        entry.disable_recursion_pending();
      } else if (entry->is_regular_file()) {
        const fs::path to = draft_ / from.lexically_relative(base);
        fs::create_directories(to.parent_path());
        fs::copy_file(from, to, fs::copy_options::skip_existing);
        fs::permissions(to, fs::perms::owner_write, fs::perm_options::add);
      }
    }
  } catch (const fs::filesystem_error& error) {
    warn(fmt::format("{} may lack files of {}: {}", folder_.string(), base.string(), error.what()));
  }
}

void FolderDraft::commit() const {
  const fs::path earlier = hidden_beside(folder_, ".earlier");
  fs::remove_all(earlier);
  if (fs::exists(folder_)) fs::rename(folder_, earlier);
  fs::rename(draft_, folder_);
  sync_folder(folder_.parent_path());
  fs::remove_all(earlier);
}

}  // namespace baton
