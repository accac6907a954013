#include "runtime/data/image_list.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "runtime/data/csv.h"
#include "runtime/error/user_error.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::array kExtensions = {".jpg", ".jpeg", ".png"};
constexpr std::array kLabelTitles = {"label",    "labels", "class",    "class_name",
                                     "class_id", "target", "category", "y"};
constexpr std::array kFileTitles = {"file",     "filename", "file_name", "file name", "path",
                                    "filepath", "image",    "image_id",  "id"};
constexpr const char* kCsvForm = "give it a header such as `file,label`, and one line for each image";

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

bool names_image(const fs::path& path) {
  return std::ranges::count(kExtensions, lower_case_extension(path)) > 0;
}

/// `list.labels` index `names`. Afterwards they index the classes.
void number_classes(ImageList& list, const std::vector<std::string>& names,
                    const std::vector<std::string>& classes, const fs::path& source) {
  list.classes = classes.empty() ? names : classes;
  if (classes.empty()) std::ranges::sort(list.classes);
  std::map<std::string, std::int64_t> numbers;
  for (std::int64_t number = 0; number < std::ssize(list.classes); ++number) {
    numbers.try_emplace(lower_case(list.classes[number]), number);
    numbers[list.classes[number]] = number;
  }
  for (std::int64_t& label : list.labels) {
    const std::string& name = names[label];
    const auto found = numbers.find(numbers.contains(name) ? name : lower_case(name));
    if (found == numbers.end()) {
      throw UserError(
          fmt::format("{} has the class '{}', which the training data lacks", source.string(), name),
          "correct its name, or compile the model again with data that has all classes");
    }
    label = found->second;
  }
}

/// Spreadsheets and NumPy may write 3 as 3,00 or 3.0e+00.
std::optional<double> number_in(std::string text) {
  std::ranges::replace(text, ',', '.');
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

bool is_whole_number(const std::string& text) {
  constexpr double kLargest = 1e15;
  const double number = number_in(text).value_or(NAN);
  return std::abs(number) < kLargest && number == std::trunc(number);
}

class CsvLister {
 public:
  explicit CsvLister(const fs::path& csv)
      : csv_(csv), list_{.folder = csv.has_parent_path() ? csv.parent_path() : "."} {
    for (const fs::path& entry : visible_entries(list_.folder)) {
      if (fs::is_directory(entry)) subfolders_.push_back(entry.filename());
    }
    // The images of train.csv are likelier to be in train/ than in test/.
    std::ranges::stable_partition(subfolders_, [&](const fs::path& name) { return name == csv.stem(); });
    subfolders_.insert(subfolders_.begin(), "");
  }

  void read(const CsvRecord& record) {
    if (!columns_ && !find_columns(record)) return;
    const auto cell = [&](std::size_t column, const char* what) {
      if (column < record.cells.size() && !record.cells[column].empty()) return record.cells[column];
      throw UserError(fmt::format("line {} of {} has no {}", record.line, csv_.string(), what),
                      "fill it in, or remove the line");
    };
    const std::string label = lower_case(cell(columns_->second, "label"));
    const auto [known, is_new] = indices_.try_emplace(label, std::ssize(names_));
    if (is_new) {
      names_.push_back(label);
      first_lines_.push_back(record.line);
    }
    list_.add(locate(cell(columns_->first, "file name"), record.line).string(), known->second);
  }

  ImageList finish(const std::vector<std::string>& classes) {
    if (list_.labels.empty()) throw UserError(csv_.string() + " lists no images", kCsvForm);
    const auto is_number = [](const std::string& name) { return number_in(name).has_value(); };
    const auto word = std::ranges::find_if_not(names_, is_whole_number);
    if (word == names_.end()) {
      for (std::int64_t& label : list_.labels) label = std::llround(number_in(names_[label]).value());
    } else if (2 * std::ranges::count_if(names_, is_number) > std::ssize(names_)) {
      throw UserError(
          fmt::format("line {} of {} has the label '{}', but labels that are numbers must all be whole",
                      first_lines_[word - names_.begin()], csv_.string(), *word),
          "correct it, or remove the line");
    } else {
      number_classes(list_, names_, classes, csv_);
    }
    return std::move(list_);
  }

 private:
  /// Returns whether the record is the first image's. Those before are a title or the header.
  bool find_columns(const CsvRecord& record) {
    const std::vector<std::string>& cells = record.cells;
    const auto titled = [&](const auto& titles) {
      for (const char* title : titles) {
        const auto found = std::ranges::find(cells, title, lower_case);
        if (found != cells.end()) return static_cast<std::size_t>(found - cells.begin());
      }
      return cells.size();
    };
    const std::size_t image = std::ranges::find_if(cells, names_image) - cells.begin();
    const bool is_image = image < cells.size();
    std::size_t file = is_image ? image : titled(kFileTitles);
    std::size_t label = is_image ? cells.size() : titled(kLabelTitles);
    if (cells.size() == 2 && file < 2) label = 1 - file;
    if (cells.size() == 2 && label < 2) file = 1 - label;
    if (file < cells.size() && label < cells.size()) columns_ = {file, label};
    if (is_image && !columns_)
      throw UserError(fmt::format("cannot tell which column of {} holds the labels", csv_.string()),
                      kCsvForm);
    return is_image;
  }

  fs::path locate(std::string name, int line) const {
    std::ranges::replace(name, '\\', '/');
    for (const fs::path& subfolder : subfolders_) {
      for (const char* ending : {"", kExtensions[0], kExtensions[1], kExtensions[2]}) {
        std::error_code ignored;
        if (fs::is_regular_file(list_.folder / subfolder / (name + ending), ignored))
          return subfolder / (name + ending);
      }
    }
    throw UserError(
        fmt::format("line {} of {} names the image '{}', which is missing", line, csv_.string(), name),
        "give its path from the folder of the CSV file, or remove the line");
  }

  fs::path csv_;
  ImageList list_;
  std::vector<fs::path> subfolders_;
  /// Of the file and of the label.
  std::optional<std::pair<std::size_t, std::size_t>> columns_;
  std::map<std::string, std::int64_t> indices_;
  std::vector<std::string> names_;
  std::vector<int> first_lines_;
};

void add_images(ImageList& list, const fs::path& folder, std::int64_t label, int depth) {
  constexpr int kDeepestFolder = 16;
  for (const fs::path& entry : visible_entries(folder)) {
    if (names_image(entry)) {
      list.add(entry.lexically_relative(list.folder).string(), label);
    } else if (depth < kDeepestFolder && fs::is_directory(entry)) {
      add_images(list, entry, label, depth + 1);
    }
  }
}

}  // namespace

void ImageList::add(std::string_view name, std::int64_t label) {
  names += name;
  name_ends.push_back(std::ssize(names));
  labels.push_back(label);
}

fs::path ImageList::path_of(std::int64_t row) const {
  const std::int64_t start = row == 0 ? 0 : name_ends[row - 1];
  return folder / names.substr(start, name_ends[row] - start);
}

ImageList list_subfolders(const fs::path& folder, const std::vector<std::string>& classes) {
  ImageList list{.folder = folder};
  std::vector<std::string> names;
  for (const fs::path& entry : visible_entries(folder)) {
    if (!fs::is_directory(entry)) continue;
    add_images(list, entry, std::ssize(names), 0);
    names.push_back(entry.filename().string());
  }
  number_classes(list, names, classes, folder);
  return list;
}

ImageList list_from_csv(const fs::path& csv, const std::vector<std::string>& classes) {
  CsvLister lister(csv);
  read_csv(csv, [&](const CsvRecord& record) { lister.read(record); });
  return lister.finish(classes);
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
