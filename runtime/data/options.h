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

  std::optional<std::int64_t> seq_len;
  std::string token_type = "u16";

  /// One side, or the height and the width.
  std::vector<std::int64_t> resize;
  bool grey = false;
  /// The means, then as many deviations.
  std::vector<double> normalize;
  std::optional<std::int64_t> random_crop;
  bool random_flip = false;
};

}  // namespace baton
