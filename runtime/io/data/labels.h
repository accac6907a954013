#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "runtime/io/data/cell_numbers.h"
#include "runtime/io/data/options.h"

namespace baton {

struct Labels {
  at::Tensor target;
  /// The name of each number in `target`, or of each of its columns.
  std::vector<std::string> classes;
};

/// Gathers one column of a table, and tells classes, scores and tags apart by its title and its cells.
class LabelColumn {
 public:
  /// The file and `numbers` must outlive it.
  LabelColumn(const CsvFile& file, const CellNumbers& numbers, std::string title)
      : path_(file.path()), numbers_(numbers), title_(std::move(title)) {}

  void add(const std::string& cell, int line);
  Labels finish(const DataOptions& options) const;

 private:
  struct Value {
    std::string text;
    std::optional<double> number;
    int first_line = 0;
    std::int64_t samples = 0;
  };

  bool holds_tags(const DataOptions& options) const;
  Labels as_tags(const DataOptions& options) const;
  Labels as_numbers(const DataOptions& options) const;
  [[noreturn]] void refuse(const Value& value, std::string_view why) const;
  /// Takes a tensor with a sample for each distinct value.
  at::Tensor for_each_sample(const at::Tensor& by_value) const;

  const std::filesystem::path& path_;
  const CellNumbers& numbers_;
  std::string title_;
  std::vector<Value> values_;
  std::map<std::string, std::int64_t> indices_;
  std::vector<std::int64_t> samples_;
};

/// From several columns of numbers. Where each sample marks just one of them with a 1, that is its class.
Labels labels_of_columns(const at::Tensor& cells, const std::vector<std::string>& titles,
                         const DataOptions& options, const std::filesystem::path& source);

}  // namespace baton
