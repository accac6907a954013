#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "runtime/base/file/atomic_file.h"
#include "runtime/base/file/mapped_tensor.h"
#include "runtime/program/types.h"

namespace baton {

using Metadata = std::map<std::string, std::string>;

struct Safetensors {
  std::map<std::string, MappedTensor> tensors;
  Metadata metadata;
};

/// Reads only the header.
Safetensors map_safetensors(const std::filesystem::path& path);
/// Reads all tensors.
std::map<std::string, at::Tensor> read_safetensors(const std::filesystem::path& path);

/// Throws a UserError for a type that the format lacks.
void check_savable(const std::string& name, DType dtype);

/// Writes tensors piece by piece, in any order. The file appears whole or not at all.
class SafetensorsWriter {
 public:
  struct Entry {
    std::string name;
    c10::ScalarType dtype;
    std::vector<std::int64_t> sizes;
  };

  SafetensorsWriter(const std::filesystem::path& path, std::vector<Entry> entries, Metadata metadata = {});

  /// Converts `elements` to the entry's type, and writes them from its element `first` on.
  void put(const std::string& name, std::int64_t first, const at::Tensor& elements);
  /// Of all tensors together.
  std::int64_t bytes() const { return bytes_; }
  /// Throws unless all elements were written. A file that lives for a moment need not reach the disk.
  void commit(bool syncs = true);

 private:
  struct Place {
    c10::ScalarType dtype;
    std::int64_t offset;
    std::int64_t elements;
  };

  AtomicFile file_;
  std::map<std::string, Place> places_;
  std::int64_t bytes_ = 0;
  std::int64_t bytes_written_ = 0;
};

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, at::Tensor>& tensors,
                       const Metadata& metadata = {});

}  // namespace baton
