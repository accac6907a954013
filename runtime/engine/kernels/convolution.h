#pragma once

#include <cstdint>
#include <vector>

#include "runtime/engine/kernels/matrix.h"
#include "runtime/engine/kernels/window.h"

namespace baton {

/// A convolution in two dimensions and one group. Weights are [filters, channels, taps], and images lie
/// pixel by pixel.
struct ConvolutionShape {
  Window window;
  std::int64_t channels = 0;
  std::int64_t filters = 0;

  auto operator<=>(const ConvolutionShape&) const = default;
};

/// `backward` turns the output's gradient into the input's.
enum class Direction : std::uint8_t { forward, backward };

/// Either direction of a convolution, worked out once as tiles that touch no padding.
class Convolution {
 public:
  Convolution(const ConvolutionShape& shape, Direction direction);

  /// The weights in the order in which `apply` reads them.
  Panels pack(const float* weights) const;
  /// `bias` may be null.
  void apply(std::int64_t images, const float* source, const Panels& weights, const float* bias,
             float* result) const;

 private:
  /// Offsets within one image of the source and of the result.
  struct Pixel {
    std::int64_t source;
    std::int64_t result;
  };
  /// Pixels that take the same taps from the same places around them.
  struct Group {
    std::vector<Run> runs;
    std::vector<Pixel> pixels;
    std::int64_t depth = 0;
  };

  void group_by_tap(const std::vector<WindowLink>& links);
  void group_by_neighbourhood(std::vector<WindowLink> links);
  void apply_panel(std::int64_t images, const float* source, const Matrix& weights, const float* bias,
                   float* result) const;

  ConvolutionShape shape_;
  Direction direction_;
  std::int64_t source_channels_;
  std::int64_t result_channels_;
  std::int64_t source_pixels_;
  std::int64_t result_pixels_;
  std::int64_t panel_width_;
  /// Where a panel of the weights outgrows the cache, the result is summed one tap at a time.
  bool tap_by_tap_;
  std::vector<Group> groups_;
};

}  // namespace baton
