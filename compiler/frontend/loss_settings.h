#pragma once

#include <cstdint>
#include <optional>

namespace baton {

/// For a loss that `--loss` adds, as in PyTorch.
struct LossSettings {
  std::optional<std::int64_t> ignore_index;
  std::optional<double> label_smoothing;
  /// 1 or -1. By default it is the one that fits the labels.
  std::optional<int> class_axis;
};

}  // namespace baton
