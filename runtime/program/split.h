#pragma once

#include <cstdint>
#include <vector>

#include "runtime/program/types.h"

namespace baton {

/// How a tensor is divided among `parts` ranks. Along `axis` it repeats `segments`, and each part gets one
/// chunk of each segment: a fused QKV weight has three. Zeros pad a segment that does not divide. Without
/// segments, the tensor is whole.
struct Split {
  std::int64_t axis = 0;
  std::vector<std::int64_t> segments;
  int parts = 1;

  explicit operator bool() const { return !segments.empty(); }
  std::int64_t chunk_of(std::int64_t segment) const { return (segment + parts - 1) / parts; }
  /// The sum of the segments, and that of their chunks.
  std::int64_t period() const;
  std::int64_t part_period() const;
  bool is_padded() const { return part_period() * parts != period(); }

  TensorType part_of(TensorType whole) const;
  TensorType whole_of(TensorType part) const;

  bool operator==(const Split&) const = default;
};

/// Maps between the flat elements of a split weight and those of its parts.
struct SplitElements {
  /// Elements that are consecutive both in a part and in the whole.
  struct Run {
    int part = 0;
    std::int64_t in_part = 0;
    /// -1 for padding.
    std::int64_t in_whole = 0;
    std::int64_t count = 0;
  };

  /// `type` is the weight's or a part's.
  static SplitElements of(const Split& split, const TensorType& type);

  /// The longest run that starts there.
  Run from_part(int part, std::int64_t first) const;
  Run from_whole(std::int64_t first) const;

  Split split;
  /// The elements between two positions along the axis.
  std::int64_t stride = 1;
};

}  // namespace baton
