#include "runtime/data/image_list.h"

#include <algorithm>
#include <array>

#include "runtime/data/folders.h"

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

fs::path ImageList::path_of(std::int64_t row) const {
  const std::int64_t start = row == 0 ? 0 : name_ends[row - 1];
  return folder / names.substr(start, name_ends[row] - start);
}

bool names_image(const fs::path& path) {
  return std::ranges::count(kExtensions, lower_case_extension(path)) > 0;
}

ImageFinder::ImageFinder(const fs::path& table)
    : folder_(table.has_parent_path() ? table.parent_path() : ".") {
  std::error_code ignored;
  for (const fs::path& entry : visible_entries(folder_)) {
    if (fs::is_directory(entry, ignored)) subfolders_.push_back(entry.filename());
  }
  // The images of train.csv are likelier to be in train/ or train_images/ than in test/.
  std::ranges::stable_partition(subfolders_, [&](const fs::path& name) {
    const std::string stem = table.stem().string();
    return name.string().starts_with(stem.substr(0, stem.find_first_of("_-")));
  });
  std::ranges::stable_partition(subfolders_, [&](const fs::path& name) { return name == table.stem(); });
  subfolders_.insert(subfolders_.begin(), "");
}

std::optional<fs::path> ImageFinder::find(std::string name) const {
  std::ranges::replace(name, '\\', '/');
  std::error_code ignored;
  for (const fs::path& subfolder : subfolders_) {
    if (fs::is_regular_file(folder_ / subfolder / name, ignored)) return subfolder / name;
    for (const char* ending : kExtensions) {
      if (fs::is_regular_file(folder_ / subfolder / (name + ending), ignored))
        return subfolder / (name + ending);
    }
  }
  return std::nullopt;
}

}  // namespace baton
