#include "runtime/io/data/image_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "runtime/base/error/user_error.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::array kExtensions = {".jpg",  ".jpeg", ".png", ".tif",  ".tiff",
                                    ".webp", ".bmp",  ".gif", ".jfif", ".jpe"};

}  // namespace

void ImageList::add(std::string_view name) {
  names += name;
  name_ends.push_back(std::ssize(names));
}

fs::path ImageList::path_of(std::int64_t sample) const {
  const std::int64_t start = sample == 0 ? 0 : name_ends[sample - 1];
  return folder / names.substr(start, name_ends[sample] - start);
}

bool names_image(const fs::path& path) {
  return std::ranges::count(kExtensions, lower_case_extension(path)) > 0;
}

ImageFinder::ImageFinder(const fs::path& table, bool may_guess)
    : table_(table), folder_(table.has_parent_path() ? table.parent_path() : "."), may_guess_(may_guess) {
  // The images of train.csv are likelier to be in train/ or train_images/ than in test/.
  const std::string stem = table.stem().string();
  const DataPart part = part_named_by(table);
  std::error_code ignored;
  for (const fs::path& entry : visible_entries(folder_)) {
    if (!fs::is_directory(entry, ignored)) continue;
    Subfolder& each = subfolders_.emplace_back(Subfolder{entry.filename(), part_named_by(entry)});
    for (const bool is_alike :
         {each.name == stem, each.name.string().starts_with(stem.substr(0, stem.find_first_of("_-"))),
          part != DataPart::unnamed && each.part == part})
      each.likeness = (2 * each.likeness) + (is_alike ? 1 : 0);
  }
  std::ranges::stable_sort(subfolders_, std::greater(), [](const Subfolder& each) {
    return std::pair(each.likeness, each.part != DataPart::test);
  });
  subfolders_.insert(subfolders_.begin(), Subfolder());
}

std::optional<fs::path> ImageFinder::find_in(const Subfolder& subfolder, std::string name) const {
  std::ranges::replace(name, '\\', '/');
  std::error_code ignored;
  if (fs::is_regular_file(folder_ / subfolder.name / name, ignored)) return subfolder.name / name;
  for (const char* ending : kExtensions) {
    if (fs::is_regular_file(folder_ / subfolder.name / (name + ending), ignored))
      return subfolder.name / (name + ending);
  }
  return std::nullopt;
}

std::optional<fs::path> ImageFinder::find(const std::string& name) const {
  for (const Subfolder& subfolder : subfolders_) {
    if (std::optional<fs::path> image = find_in(subfolder, name)) return image;
  }
  return std::nullopt;
}

void ImageFinder::refuse_tie(const Subfolder& own, const Subfolder& other, const std::string& name) const {
  std::error_code ignored;
  if (may_guess_ || own.likeness > other.likeness ||
      fs::equivalent(folder_ / own.name, folder_ / other.name, ignored))
    return;
  throw UserError(fmt::format("{} names the image '{}', which is both in {}/ and in {}/ beside it",
                              table_.string(), name, own.name.string(), other.name.string()),
                  fmt::format("name the file after the right folder, as in {}{}, or move it into that folder",
                              own.name.string(), table_.extension().string()));
}

std::optional<fs::path> ImageFinder::take(const std::string& name) {
  for (const Subfolder& subfolder : subfolders_) {
    std::optional<fs::path> image = find_in(subfolder, name);
    if (!image) continue;
    const Subfolder own = subfolder;
    if (own.name.empty()) return image;
    const fs::path file = image->lexically_relative(own.name);
    // An absolute path is the same from every folder.
    if (file.empty()) return image;
    std::erase_if(subfolders_, [&](const Subfolder& other) {
      std::error_code ignored;
      const bool is_other_part =
          own.part != DataPart::unnamed && other.part != DataPart::unnamed && other.part != own.part;
      const bool has_it = is_other_part ? find_in(other, name).has_value()
                                        : other.likeness == own.likeness && other.name != own.name &&
                                              !other.name.empty() &&
                                              fs::is_regular_file(folder_ / other.name / file, ignored);
      if (has_it) refuse_tie(own, other, name);
      return has_it && is_other_part;
    });
    return image;
  }
  return std::nullopt;
}

}  // namespace baton
