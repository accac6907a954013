#pragma once

#include <cstdint>
#include <vector>

namespace baton {

/// How a window slides along one axis of an image.
struct Slide {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t kernel = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t dilation = 1;

  /// The input place that `tap` of the window at `place` covers. It may lie in the padding.
  std::int64_t source(std::int64_t place, std::int64_t tap) const {
    return (place * stride) - padding + (tap * dilation);
  }
  bool contains(std::int64_t place) const { return place >= 0 && place < input; }
  /// With `output` set to the number of whole windows.
  Slide completed() const;

  auto operator<=>(const Slide&) const = default;
};

/// An input pixel that a tap of an output pixel's window covers. All three are counted row by row.
struct WindowLink {
  std::int64_t input = 0;
  std::int64_t output = 0;
  std::int64_t tap = 0;
};

/// The geometry of a convolution or a pooling.
struct Window {
  Slide down;
  Slide across;

  std::int64_t taps() const { return down.kernel * across.kernel; }
  std::int64_t input_pixels() const { return down.input * across.input; }
  std::int64_t output_pixels() const { return down.output * across.output; }
  std::vector<WindowLink> links() const;

  /// In the order of the output pixels and then of the taps. The padding has none.
  template <class Visit>
  void for_each_link(const Visit& visit) const {
    for (std::int64_t y = 0; y < down.output; ++y) {
      for (std::int64_t x = 0; x < across.output; ++x) {
        for (std::int64_t i = 0; i < down.kernel; ++i) {
          if (!down.contains(down.source(y, i))) continue;
          for (std::int64_t j = 0; j < across.kernel; ++j) {
            if (!across.contains(across.source(x, j))) continue;
            visit(WindowLink{.input = (down.source(y, i) * across.input) + across.source(x, j),
                             .output = (y * across.output) + x,
                             .tap = (i * across.kernel) + j});
          }
        }
      }
    }
  }

  auto operator<=>(const Window&) const = default;
};

}  // namespace baton
