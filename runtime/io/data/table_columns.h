#pragma once

#include <optional>

#include "runtime/io/data/csv.h"
#include "runtime/io/data/image_list.h"
#include "runtime/io/data/options.h"

namespace baton {

/// What each column of a table is for.
struct TableColumns {
  /// Lines before it are titles or the header.
  int first_line = 0;
  /// Empty where there is no header.
  std::vector<std::string> titles;
  /// A table that names no image files is one of numbers.
  std::optional<std::size_t> image;
  std::vector<std::size_t> labels;
  /// Whether only their cells, which must all be 0 or 1, suggest that those are the labels.
  bool labels_are_guessed = false;
  std::vector<std::size_t> features;
};

/// Looks at the header and the first row. Throws a UserError if they do not tell.
TableColumns find_columns(const CsvFile& file, const ImageFinder& images, const DataOptions& options);

}  // namespace baton
