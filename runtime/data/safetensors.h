#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/program/types.h"

namespace baton {

/// Maps the file. The tensors are contiguous and read-only, and keep the mapping alive.
std::map<std::string, at::Tensor> read_safetensors(const std::filesystem::path& path);

/// A tensor to be written once under each of `names`.
struct SavedTensor {
  std::vector<std::string> names;
  TensorType type;
};

/// Throws a UserError for a type that the format lacks.
void check_savable(const std::string& name, DType dtype);

/// Asks `contents` for one tensor at a time, in order. The file appears at `path` whole or not at all.
/// The format has no padding, so the tensors are aligned only if those with the widest elements come first.
void write_safetensors(const std::filesystem::path& path, std::span<const SavedTensor> tensors,
                       const std::function<at::Tensor(std::size_t index)>& contents);
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, at::Tensor>& tensors);

}  // namespace baton
