#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/base/names/renaming.h"
#include "runtime/io/data/preparation.h"
#include "runtime/io/weights/stored_weights.h"
#include "runtime/io/weights/weight_files.h"
#include "runtime/program/program.h"

namespace baton {

/// A weight whose name ends so is a frozen copy of the stored one without that, and is no part of a model
/// folder.
inline constexpr std::string_view kReferenceEnding = "__reference";

/// How much a weight depends on the given files.
enum class Need : std::uint8_t {
  required,
  /// There are contents for it elsewhere.
  optional,
  /// A meta weight that nothing reads. It may be another name of one that is read.
  unread,
};

std::vector<Need> needs_of(const Program& program);

/// For a run that is given no weights. Throws a UserError if any is on the meta device.
void refuse_meta_weights(const std::vector<Weight>& weights);

/// The files of `--init-from`, matched to a model's weights. A later path wins over an earlier one.
class GivenWeights {
 public:
  /// Reads the headers, and the few tensors that show a tie. Throws a UserError unless the files fit.
  /// Where `weights` leaves out the constants, a later file may hold nothing but those.
  GivenWeights(const std::vector<std::string>& paths, std::vector<Weight> weights, std::vector<Need> needs,
               bool lists_constants = true);

  /// At their indices. An unread name of a tied weight has become that one's alias. What is left of it is a
  /// constant, as is an unread weight that no file has, so that no result holds them.
  const std::vector<Weight>& weights() const { return weights_; }
  /// Null if no file has the weight.
  const StoredWeight* find(int weight) const;

  /// Reads all copies of each tied weight. Throws a UserError if they differ.
  void check_tied_copies() const;
  std::vector<std::string> warnings() const;
  std::vector<FileStamp> stamps() const;
  /// That of the data on which the last path was trained, where it says.
  Settings preparation() const {
    return preparation_in(layers_.back().files.metadata, layers_.back().files.path);
  }
  /// Tells files apart without reading all of them.
  std::uint64_t checksum() const;

  /// The first path with weights, if that is a folder with a config.json.
  const WeightFiles* model_folder() const;
  /// What that folder holds of a weight, under each of its names.
  std::vector<const StoredWeight*> copies_in_folder(int weight) const;
  /// The name that it would have there.
  std::string new_name_in_folder(int weight) const;

 private:
  struct Layer {
    WeightFiles files;
    std::map<std::string, StoredWeight> stored;
    Renaming renaming;
  };

  void add_layer(const std::string& path, const NewNames& new_names);
  Names model_names() const;
  std::vector<std::string> names_in(const Layer& layer, int weight) const;
  std::vector<std::string> extra_names(const Layer& layer) const;
  void check_extra(const Layer& layer) const;
  void settle_unread(int weight);
  void check_fit(bool lists_constants) const;
  std::string remedy(const std::vector<int>& missing) const;

  std::vector<Weight> weights_;
  std::vector<Need> needs_;
  std::vector<Layer> layers_;
};

}  // namespace baton
