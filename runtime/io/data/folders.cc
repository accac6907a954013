#include "runtime/io/data/folders.h"

#include <fmt/format.h>

#include <algorithm>
#include <regex>

#include "runtime/base/error/user_error.h"
#include "runtime/base/text/unicode.h"

namespace baton {

namespace fs = std::filesystem;

DataPart part_named_by(const fs::path& path) {
  static const std::regex words(
      "(?:^|[^a-z])(?:(train)|(test|t10k)|(?:val|valid|validation|dev|eval)(?:set|data|labels)?(?![a-z]))");
  const std::string name = lower_case(path.filename().string());
  std::smatch found;
  if (!std::regex_search(name, found, words)) return DataPart::unnamed;
  if (found[1].matched) return DataPart::training;
  return found[2].matched ? DataPart::test : DataPart::validation;
}

std::vector<fs::path> visible_entries(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, failure)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") names.push_back(name);
  }
  if (failure)
    throw UserError(fmt::format("cannot read the folder {}: {}", folder.string(), failure.message()),
                    "check its path and permissions");
  std::ranges::sort(names);
  std::vector<fs::path> entries;
  entries.reserve(names.size());
  for (const std::string& name : names) entries.push_back(folder / name);
  return entries;
}

std::string lower_case_extension(const fs::path& path) { return lower_case(path.extension().string()); }

}  // namespace baton
