#pragma once

#include <optional>
#include <string>

#include "runtime/io/data/csv.h"

namespace baton {

/// Reads numbers as the spreadsheet that saved a file writes them: 1234.5, 1.234,5 or 1 234,5.
class CellNumbers {
 public:
  /// The first cell from `first_line` on that shows the decimal mark decides it. The file must outlive this.
  CellNumbers(const CsvFile& file, int first_line);

  /// Nothing unless the cell is a finite number. Throws a UserError if it could be two different ones.
  std::optional<double> read(const std::string& cell, int line) const;

 private:
  const CsvFile& file_;
  std::optional<char> mark_;
};

}  // namespace baton
