#include "runtime/io/weights/model_folder.h"

#include <fmt/format.h>

#include <set>
#include <tuple>
#include <vector>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/io/weights/config_text.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRestore = "restore that file, or remove it from the folder";

fs::path hidden_beside(const fs::path& folder, const char* ending) {
  return folder.parent_path() / ("." + folder.filename().string() + ending);
}

std::string contents_of(const fs::path& path) {
  const InputFile file(path, kRestore);
  std::string bytes(file.size(), '\0');
  file.read(0, bytes);
  return bytes;
}

/// Moves all that is no part of the model from one result into the next, and removes the rest.
void retire(const fs::path& earlier, const fs::path& folder) {
  if (is_written_by_baton(earlier)) {
    const WeightFiles model(earlier);
    std::set<fs::path> own = model.companions;
    own.insert(kIndexFile);
    for (const auto& [name, entry] : model.entries) own.insert(entry.shard);
    const std::vector<fs::directory_entry> entries(fs::recursive_directory_iterator(earlier), {});
    for (const fs::directory_entry& entry : entries) {
      const fs::path name = entry.path().lexically_relative(earlier);
      if (own.contains(name) || fs::is_directory(entry.symlink_status()) || fs::exists(folder / name))
        continue;
      fs::create_directories((folder / name).parent_path());
      fs::rename(entry, folder / name);
    }
  }
  fs::remove_all(earlier);
}

void replace(const fs::path& folder, const fs::path& draft) {
  const fs::path earlier = hidden_beside(folder, ".earlier");
  check_replaceable(folder);
  if (fs::exists(folder)) {
    retire(earlier, folder);
    fs::rename(folder, earlier);
  }
  fs::rename(draft, folder);
  sync_folder(folder.parent_path());
}

fs::path unused_name_beside(const fs::path& folder) {
  fs::path name = folder.string() + ".incomplete";
  for (int number = 2; fs::exists(fs::symlink_status(name)); ++number)
    name = fmt::format("{}.incomplete-{}", folder.string(), number);
  return name;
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

void check_companions(const WeightFiles& base) {
  for (const fs::path& name : base.companions) std::ignore = InputFile(base.path / name, kRestore);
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

void FolderDraft::commit(const WeightFiles& base, c10::ScalarType dtype, bool was_converted) const {
  std::string faults;
  const auto attempt = [&](const auto& step) {
    try {
      step();
    } catch (const std::runtime_error& error) {
      faults += fmt::format("\n  {}", error.what());
    }
  };
  for (const fs::path& name : base.companions) {
    attempt([&] {
      std::string bytes = contents_of(base.path / name);
      if (name == "config.json") bytes = with_dtype_to_hold(bytes, dtype, was_converted);
      if (name.string().ends_with("config.json")) bytes = without_absolute_paths(bytes);
      fs::create_directories((draft_ / name).parent_path());
      write_text_file(draft_ / name, bytes);
    });
  }
  if (faults.empty()) attempt([&] { replace(folder_, draft_); });
  if (faults.empty()) return retire(hidden_beside(folder_, ".earlier"), folder_);
  const fs::path kept = unused_name_beside(folder_);
  fs::rename(draft_, kept);
  throw UserError(fmt::format("cannot complete {}{}", folder_.string(), faults),
                  fmt::format("the trained weights are in {}; add what it lacks from {}, and rename it",
                              kept.string(), base.path.string()));
}

}  // namespace baton
