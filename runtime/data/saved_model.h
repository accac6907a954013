#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/program/program.h"

// A model's weights as one safetensors file, under their `state_dict` names.

namespace baton {

/// The indices of all weights but the constants. The widest elements come first, which keeps all aligned.
std::vector<int> saving_order(const std::vector<Weight>& weights);

/// Asks `contents` for each weight in the saving order, and writes it under its name and its aliases.
void save_model(const std::filesystem::path& path, const std::vector<Weight>& weights,
                const std::function<at::Tensor(int)>& contents);

/// What is saved of a buffer that each replica has updated: the mean, or the first if they hold integers.
at::Tensor merge_copies(std::span<const at::Tensor> copies);

/// A file that has a value for each of a model's weights.
class SavedModel {
 public:
  /// Throws a UserError unless the file's names and shapes are those of `weights`.
  SavedModel(const std::filesystem::path& path, const std::vector<Weight>& weights);

  /// A copy that is the caller's own, in the weight's type.
  at::Tensor value(const Weight& weight) const;

 private:
  const at::Tensor* find(const Weight& weight) const;

  std::map<std::string, at::Tensor> tensors_;
};

}  // namespace baton
