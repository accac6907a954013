#include "runtime/io/data/table.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <cfloat>
#include <cmath>

#include "runtime/base/error/user_error.h"
#include "runtime/io/data/image_array.h"
#include "runtime/io/data/labels.h"
#include "runtime/io/data/table_columns.h"
#include "runtime/io/data/table_titles.h"

namespace baton {
namespace {

constexpr std::size_t kLongestCell = 1 << 16;

class TableReader {
 public:
  TableReader(const std::filesystem::path& path, const DataOptions& options)
      : options_(options),
        file_(path, options.encoding),
        finder_(path, options.is_resumed),
        columns_(find_columns(file_, finder_, options)),
        numbers_(file_, columns_.first_line),
        label_(file_, numbers_, plain_title(title_of(columns_.labels[0]))),
        images_{.folder = finder_.folder()} {}

  Source read() {
    file_.read([&](const CsvRecord& record) {
      if (record.line >= columns_.first_line) add(record);
      return true;
    });
    Labels labels = columns_.labels.size() == 1
                        ? label_.finish(options_)
                        : labels_of_columns(matrix_of(std::move(marks_)), titles_of(columns_.labels),
                                            options_, file_.path());
    const auto x = columns_.image ? image_array(std::move(images_), options_)
                                  : stored_array({Stored::of(matrix_of(std::move(features_)))});
    return {.arrays = {{"x", x}, {"target", stored_array({Stored::of(labels.target)})}},
            .classes = std::move(labels.classes),
            .columns =
                columns_.image || options_.columns.empty() ? titles_of(columns_.features) : options_.columns};
  }

 private:
  void add(const CsvRecord& record) {
    ++rows_;
    if (!columns_.image && record.cells.size() > columns_.titles.size()) {
      refuse(record,
             fmt::format("has {} cells, but the header has {}", record.cells.size(), columns_.titles.size()),
             "give each column a title, and put quotes around numbers that hold a comma");
    }
    if (columns_.labels.size() == 1) {
      label_.add(cell(record, columns_.labels[0], "label"), record.line);
    } else {
      for (const std::size_t column : columns_.labels) add_mark(record, column);
    }
    for (const std::size_t column : columns_.features) features_.push_back(number(record, column));
    if (!columns_.image) return;
    const std::string& name = cell(record, *columns_.image, "file name");
    const std::optional<std::filesystem::path> image = finder_.take(name);
    if (!image)
      refuse(record, fmt::format("names the image '{}', which is missing", name),
             "give its path from the folder of the CSV file, or remove the line");
    images_.add(image->string());
  }

  void add_mark(const CsvRecord& record, std::size_t column) {
    if (columns_.labels_are_guessed) {
      const double mark =
          numbers_.read(column < record.cells.size() ? record.cells[column] : "", record.line).value_or(-1);
      if (mark != 0 && mark != 1) {
        refuse(
            record,
            fmt::format("has neither 0 nor 1 under '{}', so Baton cannot tell which column holds the labels",
                        title_of(column)),
            "title that column `label`, or pass --label-column");
      }
    }
    marks_.push_back(number(record, column));
  }

  const std::string& cell(const CsvRecord& record, std::size_t column, std::string_view what) const {
    if (column >= record.cells.size() || record.cells[column].empty()) {
      refuse(record,
             fmt::format("has no {} in column {}{}", what, column + 1,
                         title_of(column).empty() ? "" : ", '" + title_of(column) + "'"),
             "fill it in, or remove the line");
    }
    if (record.cells[column].size() > kLongestCell) {
      refuse(record, fmt::format("has a {} of more than 64 KiB in column {}", what, column + 1),
             "name the right column with --label-column, or leave this one out with --ignore-column");
    }
    return record.cells[column];
  }

  float number(const CsvRecord& record, std::size_t column) const {
    const std::string& text = cell(record, column, "value");
    const std::optional<double> value = numbers_.read(text, record.line);
    if (!value || std::abs(*value) > FLT_MAX) {
      refuse(
          record,
          fmt::format("has '{:.200}' under '{:.200}', where a number is expected", text, title_of(column)),
          "write plain numbers with one decimal mark throughout, remove the line, or pass --ignore-column");
    }
    return static_cast<float>(*value);
  }

  [[noreturn]] void refuse(const CsvRecord& record, const std::string& fault, const std::string& help) const {
    throw UserError(fmt::format("line {} of {} {}", record.line, file_.path().string(), fault), help);
  }

  std::string title_of(std::size_t column) const {
    return column < columns_.titles.size() ? columns_.titles[column] : "";
  }

  std::vector<std::string> titles_of(const std::vector<std::size_t>& columns) const {
    std::vector<std::string> titles;
    titles.reserve(columns.size());
    for (const std::size_t column : columns) titles.push_back(title_of(column));
    return titles;
  }

  at::Tensor matrix_of(std::vector<float> cells) const {
    const auto owner = std::make_shared<std::vector<float>>(std::move(cells));
    return at::from_blob(owner->data(), {rows_, std::ssize(*owner) / rows_}, [owner](void* /*start*/) {});
  }

  const DataOptions& options_;
  CsvFile file_;
  ImageFinder finder_;
  TableColumns columns_;
  CellNumbers numbers_;
  LabelColumn label_;
  ImageList images_;
  std::vector<float> marks_;
  std::vector<float> features_;
  std::int64_t rows_ = 0;
};

}  // namespace

Source open_table(const std::filesystem::path& path, const DataOptions& options) {
  return TableReader(path, options).read();
}

}  // namespace baton
