#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "runtime/io/weights/given_weights.h"
#include "runtime/io/weights/model_folder.h"
#include "runtime/io/weights/weight_source.h"

namespace baton {

/// Writes a model's weights piece by piece, so that none need be whole in memory.
class ModelWriter {
 public:
  /// One safetensors file, with all weights but the constants under all their names.
  /// `only`, if given, marks the weights that training changes, and the others are left out.
  ModelWriter(const std::filesystem::path& file, const std::vector<Weight>& weights, Metadata metadata = {},
              const std::optional<std::vector<bool>>& only = std::nullopt);
  /// A folder with the names, shards and companions of `given.model_folder()`, which must outlive it. A
  /// tensor keeps its type unless that cannot hold the model's. Weights that are new to that folder go into
  /// its last shard.
  ModelWriter(const std::filesystem::path& folder, const GivenWeights& given, Metadata metadata = {});

  /// A weight that is put at all must be put whole.
  void put(int weight, std::int64_t first, const at::Tensor& elements);
  /// Takes all other weights from `source`, and puts the result in place.
  void finish(const WeightSource& source);

 private:
  struct Target {
    SafetensorsWriter* file;
    SafetensorsWriter::Entry entry;
    /// Where it starts in the flattened weight.
    std::int64_t first = 0;

    std::int64_t end() const { return first + c10::multiply_integers(entry.sizes); }
  };

  void finish_folder();

  std::optional<FolderDraft> draft_;
  const WeightFiles* base_ = nullptr;
  /// That of most of the model's elements.
  c10::ScalarType dtype_ = at::kFloat;
  bool was_converted_ = false;
  /// By the shard's name.
  std::map<std::string, SafetensorsWriter> files_;
  /// The shard of each tensor of a folder.
  std::map<std::string, std::string> shards_;
  /// By weight.
  std::vector<std::vector<Target>> targets_;
  std::vector<bool> was_put_;
};

/// What is saved of a buffer that each replica has updated: the mean, or the first if they hold integers.
at::Tensor merge_copies(std::span<const at::Tensor> copies);

}  // namespace baton
