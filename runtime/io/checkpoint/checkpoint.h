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

/// The kinds of arrays that a checkpoint may hold for one weight. The counters belong to none.
namespace kind {

inline constexpr const char* kValue = "value";
inline constexpr const char* kCounters = "counters";
inline constexpr const char* kFingerprint = "fingerprint";
inline constexpr const char* kSplit = "split";
// The optimizer's state has these, and any that start with `state.` or `whole.`.
inline constexpr const char* kFirstMoment = "first_moment";
inline constexpr const char* kSecondMoment = "second_moment";
inline constexpr const char* kStep = "whole.step";

/// Whether it has a shape of its own. All others have an element for each of the weight's, and are cut alike.
inline bool is_whole(const std::string& kind) { return kind.starts_with("whole."); }

}  // namespace kind

/// The name in a shard's file of the elements of a flattened weight that start at `first`.
std::string piece_name(const std::string& kind, std::int64_t first, const std::string& weight);

/// The `split` array. A shard that has one for a weight counts that weight's elements within the part that it
/// names.
at::Tensor describe_part(const Weight& weight, int part);

/// Reads a checkpoint by weight name, however the ranks that wrote it had split the weights.
class Checkpoint {
 public:
  /// It holds nothing.
  Checkpoint() = default;
  /// Throws a DamagedCheckpoint. Reads only the shards' headers.
  explicit Checkpoint(const std::filesystem::path& path);

  /// One file of whole pieces, as the Python package writes them. Its manifest is empty.
  static Checkpoint of_file(const std::filesystem::path& file);

  const std::filesystem::path& path() const { return path_; }
  const CheckpointManifest& manifest() const { return manifest_; }
  /// Checks every shard's checksum.
  void verify() const;

  bool has(const std::string& kind, const std::string& weight) const {
    return pieces_.contains({weight, kind});
  }
  /// The kinds of the optimizer's state that it has.
  std::vector<std::string> state_of(const std::string& weight) const;
  /// Its type is that of all pieces, and for a whole kind it is the array.
  const MappedTensor& first_piece(const std::string& kind, const std::string& weight) const {
    return pieces_of(kind, weight).front().tensor;
  }
  /// Whether its manifest has a weight of that name and shape.
  bool fits(const std::string& weight, const TensorType& type) const {
    return shapes_.contains(weight) && shapes_.at(weight) == type.sizes(0);
  }
  /// False for a weight of which it has only a fingerprint, as with `--only-trained`.
  bool holds(const Weight& weight) const { return !has(kind::kFingerprint, weight.name); }
  /// Throws a UserError unless `base` gives what the run had for each of `indices` that is not held.
  void check_base(const std::vector<Weight>& weights, const std::vector<int>& indices,
                  const WeightSource& base) const;

  /// As `read`. Of a buffer that several ranks saved, it takes rank `own_rank`'s copy if there is one, and
  /// else the copies merged.
  void read_value(const Weight& weight, std::int64_t first, const at::Tensor& into, int own_rank = -1) const;
  /// Fills the flat tensor `into` with the elements from `first` on, converting between types of floats.
  void read(const std::string& kind, const std::string& weight, std::int64_t first,
            const at::Tensor& into) const;

 private:
  struct Piece {
    int rank = 0;
    std::int64_t first = 0;
    MappedTensor tensor;
    int part = 0;
  };

  void add_shard(int rank, const std::filesystem::path& file);
  int read_split(const std::string& weight, const MappedTensor& description);
  void read_part(const std::string& kind, const std::string& weight, int part, std::int64_t first,
                 const at::Tensor& into) const;
  const std::vector<Piece>& pieces_of(const std::string& kind, const std::string& weight) const;

  std::filesystem::path path_;
  CheckpointManifest manifest_;
  std::map<std::string, std::vector<std::int64_t>> shapes_;
  /// By weight and kind. Each list ascends by `first`.
  std::map<std::pair<std::string, std::string>, std::vector<Piece>> pieces_;
  /// Of the weights that were saved in parts.
  std::map<std::string, SplitElements> splits_;
};

}  // namespace baton
