#include "runtime/io/data/class_folders.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "runtime/base/error/user_error.h"
#include "runtime/base/names/names.h"
#include "runtime/base/text/unicode.h"
#include "runtime/io/data/classes.h"
#include "runtime/io/data/folders.h"
#include "runtime/io/data/image_array.h"

namespace baton {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

bool may_be_image(const fs::path& file) {
  static const std::set<std::string> formats = {".apng", ".arw", ".avif", ".cr2",  ".dcm", ".dib", ".dng",
                                                ".exr",  ".hdr", ".heic", ".heif", ".ico", ".j2k", ".jp2",
                                                ".jxl",  ".nef", ".pbm",  ".pcx",  ".pgm", ".pnm", ".ppm",
                                                ".psd",  ".raw", ".svg",  ".tga"};
  static const std::set<std::string> notes = {"icon\r", "license", "readme"};
  return file.has_extension() ? formats.contains(lower_case_extension(file))
                              : !notes.contains(lower_case(file.filename().string()));
}

class Walk {
 public:
  explicit Walk(const fs::path& root) : images{.folder = root} {
    for (fs::path folder = fs::canonical(root); visited_.insert(folder).second;)
      folder = folder.parent_path();
    std::vector<fs::path> entries = visible_entries(root);
    // A class's own folder has the first claim, before any link to it.
    std::ranges::stable_partition(entries, [](const fs::path& entry) { return !fs::is_symlink(entry); });
    for (const fs::path& entry : entries) {
      if (!is_folder(entry)) {
        if (names_image(entry)) without_class.push_back(entry.filename().string());
      } else if (enter(entry)) {
        classes.push_back(entry.filename().string());
      }
    }
    std::ranges::sort(classes);
  }

  /// Returns how many images it added.
  std::int64_t add_images(const fs::path& folder) {
    static const std::set<std::string> clutter = {".csv", ".db", ".ini", ".json", ".md", ".txt", ".xml"};
    std::int64_t count = 0;
    for (const fs::path& entry : visible_entries(folder)) {
      if (names_image(entry)) {
        images.add(name_of(entry));
        ++count;
      } else if (is_folder(entry)) {
        if (enter(entry)) count += add_images(entry);
      } else if (!clutter.contains(lower_case_extension(entry))) {
        (may_be_image(entry) ? unreadable : others).push_back(name_of(entry));
      }
    }
    return count;
  }

  ImageList images;
  Names classes;
  Names without_class;
  Names unreadable;
  Names others;
  Names repeating_links;

 private:
  static bool is_folder(const fs::path& path) {
    std::error_code ignored;
    return fs::is_directory(path, ignored);
  }

  std::string name_of(const fs::path& path) const { return path.lexically_relative(images.folder).string(); }

  bool enter(const fs::path& folder) {
    const bool is_new = visited_.insert(fs::canonical(folder)).second;
    if (!is_new) repeating_links.push_back(name_of(folder));
    return is_new;
  }

  std::set<fs::path> visited_;
};

// A train is also a vehicle, so its folder alone proves nothing.
void refuse_splits(const fs::path& folder, const Names& names) {
  const auto named = [&](const std::set<std::string>& words) {
    return std::ranges::find_if(names,
                                [&](const std::string& name) { return words.contains(lower_case(name)); });
  };
  const auto training = named({"train", "training", "train_set", "training_set", "seg_train"});
  auto other = named({"val", "valid", "validation", "val_set", "dev", "eval"});
  if (other == names.end()) other = named({"test", "testing", "test_set", "seg_test"});
  if (training == names.end() || (other == names.end() && names.size() > 1)) return;
  throw UserError(fmt::format("the folders in {} are parts of a data set, and no classes: {}",
                              folder.string(), first_few(names)),
                  fmt::format("pass --data {}{}", (folder / *training).string(),
                              other == names.end() ? "" : " --val-data " + (folder / *other).string()));
}

void refuse_lost_images(const Walk& walk) {
  const std::string folder = walk.images.folder.string();
  if (!walk.without_class.empty()) {
    throw UserError(fmt::format("{} has images outside the folders of the classes: {}", folder,
                                first_few(walk.without_class)),
                    "move each into its class or out of the folder, or list the images in a CSV file");
  }
  if (!walk.unreadable.empty()) {
    throw UserError(fmt::format("{} has files that are not named as JPEG, PNG, WebP, BMP, TIFF or GIF: {}",
                                folder, first_few(walk.unreadable)),
                    "convert or rename them, move them out of the folder, or list the images in a CSV file");
  }
}

Names warnings_of(const Walk& walk) {
  Names warnings;
  for (const auto& [names, why] :
       {std::pair(&walk.without_class, "images outside the folders of the classes"),
        {&walk.unreadable, "files that are not named as JPEG, PNG, WebP, BMP, TIFF or GIF"},
        {&walk.others, "files that are no images"},
        {&walk.repeating_links, "links that would repeat samples"}}) {
    if (!names->empty())
      warnings.push_back(
          fmt::format("in {}, {} are left out: {}", walk.images.folder.string(), why, first_few(*names)));
  }
  return warnings;
}

}  // namespace

Source open_class_folders(const fs::path& folder, const DataOptions& options) {
  Walk walk(folder);
  const std::optional<Names> known = known_classes(walk.classes, options);
  const bool is_numbered = known && !known->empty();
  if (!is_numbered || std::ranges::find_first_of(walk.classes, *known) == walk.classes.end())
    refuse_splits(folder, walk.classes);
  Names names;
  std::vector<std::int64_t> counts;
  for (const std::string& name : walk.classes) {
    const std::int64_t count = walk.add_images(folder / name);
    if (count == 0 && is_numbered) continue;
    names.push_back(name);
    counts.push_back(count);
  }
  if (walk.images.name_ends.empty()) return {};
  if (!options.is_resumed) refuse_lost_images(walk);
  Numbering numbering =
      number_classes(names, known, options.classes_as_text ? names : classes_of_folders(names), folder);
  const at::Tensor labels =
      at::tensor(numbering.numbers, at::kLong).repeat_interleave(at::tensor(counts, at::kLong));
  const auto highest = labels.max().item<std::int64_t>();
  for (std::size_t index = 0; index < names.size() && !numbering.classes.empty(); ++index) {
    if (counts[index] > 0 || numbering.numbers[index] > highest) continue;
    throw UserError(fmt::format("the class {} is empty, and would shift the labels of those after it",
                                (folder / names[index]).string()),
                    "remove that folder, or put its images into it");
  }
  Names warnings = warnings_of(walk);
  return {.arrays = {{"x", image_array(std::move(walk.images), options)},
                     {"target", stored_array({Stored::of(labels)})}},
          .classes = std::move(numbering.classes),
          .warnings = std::move(warnings)};
}

}  // namespace baton
