#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace baton {

std::unique_ptr<Model> load_onnx(const std::filesystem::path& file);

/// Writes a copy of `original` that holds `weights`, which go by the names of `Model::weights`.
/// Where the original keeps its tensors in other files, the copy keeps them in `output` + `.data`.
void write_trained_onnx(const std::filesystem::path& original,
                        const std::map<std::string, at::Tensor>& weights,
                        const std::filesystem::path& output);

/// In alphabetical order.
std::vector<std::string> supported_onnx_operators();

}  // namespace baton
