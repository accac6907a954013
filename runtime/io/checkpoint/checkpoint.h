#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/base/file/mapped_tensor.h"
#include "runtime/io/checkpoint/manifest.h"
#include "runtime/io/weights/weight_source.h"

namespace baton {

/// The arrays that a checkpoint may hold for one weight. The loss scale belongs to none, and has no name.
enum class StateKind : std::uint8_t { value, first_moment, second_moment, counters, fingerprint, split };

/// The name in a shard's file of the elements of a flattened weight that start at `first`.
std::string piece_name(StateKind kind, std::int64_t first, const std::string& weight);

/// The `split` array. A shard that has one for a weight counts that weight's elements within the part that it
/// names.
at::Tensor describe_part(const Weight& weight, int part);

/// Reads a checkpoint by weight name, however the ranks that wrote it had split the weights.
class Checkpoint {
 public:
  /// Throws a DamagedCheckpoint. Reads only the shards' headers.
  explicit Checkpoint(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const CheckpointManifest& manifest() const { return manifest_; }
  /// Checks every shard's checksum.
  void verify() const;

  bool has(StateKind kind, const std::string& weight) const { return pieces_.contains({kind, weight}); }
  /// False for a weight of which it has only a fingerprint, as with `--only-trained`.
  bool holds(const Weight& weight) const { return !has(StateKind::fingerprint, weight.name); }
  /// Throws a UserError unless `base` gives what the run had for each of `indices` that is not held.
  void check_base(const std::vector<Weight>& weights, const std::vector<int>& indices,
                  const WeightSource& base) const;

  /// As `read`. Of a buffer that several ranks saved, it takes rank `own_rank`'s copy if there is one, and
  /// else the copies merged.
  void read_value(const Weight& weight, std::int64_t first, const at::Tensor& into, int own_rank = -1) const;
  /// Fills the flat tensor `into` with the elements from `first` on, converting between types of floats.
  void read(StateKind kind, const std::string& weight, std::int64_t first, const at::Tensor& into) const;

 private:
  struct Piece {
    int rank = 0;
    std::int64_t first = 0;
    MappedTensor tensor;
    int part = 0;
  };

  void add_shard(int rank);
  int read_split(const std::string& weight, const MappedTensor& description);
  void read_part(StateKind kind, const std::string& weight, int part, std::int64_t first,
                 const at::Tensor& into) const;
  const std::vector<Piece>& pieces_of(StateKind kind, const std::string& weight) const;

  std::filesystem::path path_;
  CheckpointManifest manifest_;
  /// Each list ascends by `first`.
  std::map<std::pair<StateKind, std::string>, std::vector<Piece>> pieces_;
  /// Of the weights that were saved in parts.
  std::map<std::string, SplitElements> splits_;
};

}  // namespace baton
