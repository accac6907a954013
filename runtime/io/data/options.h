#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// The flags that say how to read and prepare the data.
struct DataOptions {
  /// Each is `INPUT=ARRAY`.
  std::vector<std::string> bind;
  bool allow_rounding = false;
  std::vector<std::string> label_columns;
  std::vector<std::string> feature_columns;
  std::vector<std::string> ignored_columns;
  bool classes_as_text = false;
  bool classes_by_value = false;
  std::string encoding;

  std::optional<std::int64_t> seq_len;
  std::string token_type = "u16";

  /// Each is `ARRAY=VALUE`.
  std::vector<std::string> pad;
  std::optional<std::int64_t> max_length;
  bool truncate = false;
  /// One side, or the height and the width.
  std::vector<std::int64_t> resize;
  bool grey = false;
  /// The means, then as many deviations.
  std::vector<double> normalize;
  std::optional<std::int64_t> random_crop;
  /// The least share of an image's area that a crop keeps.
  std::optional<double> random_resized_crop;
  bool random_flip = false;

  /// How the training data numbered its labels, which no flag sets. Empty if they were numbers already.
  std::optional<std::vector<std::string>> classes;
  /// Those of the weights that training starts from. They win, unless the data has a class that they lack.
  std::vector<std::string> earlier_classes;
  /// The titles of the features that the model was trained on, in its order. No flag sets them either.
  std::vector<std::string> columns;
  /// A checkpoint then vouches for the samples, so a doubt about which files belong to them is no refusal.
  bool is_resumed = false;

  bool is_random() const { return random_crop || random_resized_crop || random_flip; }
  bool moves_pixels() const { return !resize.empty() || is_random(); }
};

}  // namespace baton
