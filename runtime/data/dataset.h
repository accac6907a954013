#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "runtime/program/program.h"

namespace baton {

/// The arrays of a safetensors file, mapped into memory. All have the same number of rows, at least one.
class Dataset {
 public:
  explicit Dataset(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  std::int64_t rows() const { return rows_; }
  /// Contiguous and read-only. A tensor keeps the mapping alive.
  const std::map<std::string, at::Tensor>& arrays() const { return arrays_; }

 private:
  std::filesystem::path path_;
  std::map<std::string, at::Tensor> arrays_;
  std::int64_t rows_ = 0;
};

/// Throws a UserError unless `data` has each of the program's inputs, with its type and within its limits.
void check_data(const Dataset& data, const Program& program);

/// Tells data sets apart by the program's inputs. Of a large array it reads only evenly spaced samples.
std::uint64_t fingerprint(const Dataset& data, const Program& program);

}  // namespace baton
