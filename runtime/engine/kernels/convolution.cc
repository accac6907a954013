#include "runtime/engine/kernels/convolution.h"

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/engine/kernels/vector_math.h"

namespace baton {
namespace {

using std::int64_t;

/// In floats: what a panel of the weights and a block of images may each take of the second-level cache.
constexpr int64_t kCacheShare = 80 * 1024;

}  // namespace

Convolution::Convolution(const ConvolutionShape& shape, Direction direction)
    : shape_(shape),
      direction_(direction),
      source_channels_(shape.channels),
      result_channels_(shape.filters),
      source_pixels_(shape.window.input_pixels()),
      result_pixels_(shape.window.output_pixels()) {
  std::vector<WindowLink> links = shape.window.links();
  if (direction == Direction::backward) {
    std::swap(source_channels_, result_channels_);
    std::swap(source_pixels_, result_pixels_);
    for (WindowLink& link : links) std::swap(link.input, link.output);
  }
  panel_width_ = std::min(tile_columns(), round_up(result_channels_, simd::lanes));
  tap_by_tap_ = shape.window.taps() * source_channels_ * panel_width_ > kCacheShare && source_channels_ >= 64;
  if (tap_by_tap_) {
    group_by_tap(links);
  } else {
    group_by_neighbourhood(std::move(links));
  }
}

void Convolution::group_by_tap(const std::vector<WindowLink>& links) {
  for (int64_t tap = 0; tap < shape_.window.taps(); ++tap) {
    groups_.push_back(
        {.runs = {{0, tap * source_channels_ * panel_width_, source_channels_}}, .depth = source_channels_});
  }
  for (const WindowLink& link : links) {
    groups_[link.tap].pixels.push_back({link.input * source_channels_, link.output * result_channels_});
  }
  std::erase_if(groups_, [](const Group& group) { return group.pixels.empty(); });
}

void Convolution::group_by_neighbourhood(std::vector<WindowLink> links) {
  std::ranges::sort(links, {}, [](const WindowLink& link) { return std::pair(link.output, link.tap); });
  std::map<std::vector<Run>, std::vector<Pixel>> neighbourhoods;
  auto link = links.begin();
  for (int64_t pixel = 0; pixel < result_pixels_; ++pixel) {
    const int64_t origin = link != links.end() && link->output == pixel ? link->input : 0;
    std::vector<Run> runs;
    for (; link != links.end() && link->output == pixel; ++link) {
      append(runs,
             {(link->input - origin) * source_channels_, link->tap * source_channels_ * panel_width_,
              source_channels_},
             1, panel_width_);
    }
    neighbourhoods[runs].push_back({origin * source_channels_, pixel * result_channels_});
  }
  for (auto& [runs, pixels] : neighbourhoods) {
    Group& group = groups_.emplace_back(Group{.runs = runs, .pixels = std::move(pixels)});
    for (const Run& run : runs) group.depth += run.length;
  }
  // The largest group goes first, since it walks the images in order.
  std::ranges::stable_sort(groups_, std::greater(), [](const Group& group) { return group.pixels.size(); });
}

Panels Convolution::pack(const float* weights) const {
  const int64_t taps = shape_.window.taps();
  const int64_t channels = shape_.channels;
  const int64_t filters = shape_.filters;
  Panels panels(taps * source_channels_, result_channels_);
  if (direction_ == Direction::backward) {
    simd::for_items(panels.count(), filters * taps * panel_width_,
                    [=, &panels, width = panel_width_](int64_t panel) BATON_INLINE {
                      const int64_t count = std::min(width, channels - (panel * width));
                      for (int64_t filter = 0; filter < filters; ++filter) {
                        const float* from = weights + (((filter * channels) + (panel * width)) * taps);
                        for (int64_t i = 0; i < count * taps; i += simd::lanes)
                          __builtin_prefetch(from + (channels * taps) + i, 0, 2);
                        float* to = panels.row(panel, filter);
                        simd::for_columns(from, taps, count, taps,
                                          [&](int64_t tap, int64_t channel, simd::Floats vector, int64_t)
                                              BATON_INLINE {
                                                simd::store(to + (tap * filters * width) + channel, vector);
                                              });
                      }
                    });
    return panels;
  }
  std::vector<int64_t> places(channels * taps);
  for (int64_t i = 0; i < channels * taps; ++i)
    places[i] = ((i % taps * channels) + (i / taps)) * panel_width_;
  simd::for_items(panels.count(), channels * taps * panel_width_,
                  [=, &panels, width = panel_width_, place = places.data()](int64_t panel) BATON_INLINE {
                    float* to = panels.row(panel, 0);
                    simd::for_columns(weights + (panel * width * channels * taps), channels * taps,
                                      std::min(width, filters - (panel * width)), channels * taps,
                                      [&](int64_t i, int64_t filter, simd::Floats vector, int64_t)
                                          BATON_INLINE { simd::store(to + place[i] + filter, vector); });
                  });
  return panels;
}

void Convolution::apply(int64_t images, const float* source, const Panels& weights, const float* bias,
                        float* result) const {
  const int64_t source_size = source_pixels_ * source_channels_;
  const int64_t result_size = result_pixels_ * result_channels_;
  const int64_t panels = weights.count();
  const int64_t for_cache = divide_up(images * source_size, (tap_by_tap_ ? 2 : 1) * kCacheShare);
  const int64_t blocks = std::min(images, round_up(for_cache, divide_up(thread_count(), panels)));
  const int64_t cost = images * result_pixels_ * weights.rows() / blocks;
  parallel_for(blocks * panels, cost, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t block = item / panels;
      const int64_t first = images * block / blocks;
      const int64_t column = item % panels * panel_width_;
      apply_panel((images * (block + 1) / blocks) - first, source + (first * source_size),
                  weights.panel(item % panels), bias != nullptr ? bias + column : nullptr,
                  result + (first * result_size) + column);
    }
  });
}

void Convolution::apply_panel(int64_t images, const float* source, const Matrix& weights, const float* bias,
                              float* result) const {
  Tile tile{.columns = weights.columns, .b = weights.data, .b_step = panel_width_, .bias = bias};
  const auto sweep = [&](std::span<const Pixel> pixels) {
    const float* source_image = source;
    float* result_image = result;
    auto pixel = pixels.begin();
    for (int64_t left = images * std::ssize(pixels); left > 0; left -= tile.rows) {
      tile.rows = next_tile_rows(left);
      for (int row = 0; row < tile.rows; ++row) {
        tile.a[row] = source_image + pixel->source;
        tile.c[row] = result_image + pixel->result;
        if (++pixel != pixels.end()) continue;
        pixel = pixels.begin();
        source_image += source_pixels_ * source_channels_;
        result_image += result_pixels_ * result_channels_;
      }
      compute(tile);
    }
  };
  const auto steps = [&](const Group& group) {
    return divide_up(images * std::ssize(group.pixels), kTileRows) * group.depth;
  };
  const int64_t panel_size = weights.rows * panel_width_;
  if (tap_by_tap_) {
    for (int64_t pixel = 0; pixel < images * result_pixels_; ++pixel) {
      float* row = result + (pixel * result_channels_);
      bias != nullptr ? std::copy_n(bias, tile.columns, row) : std::fill_n(row, tile.columns, 0.0F);
    }
    tile.bias = nullptr;
    tile.accumulate = true;
  } else if (result_channels_ > panel_width_) {
    int64_t all_steps = 0;
    for (const Group& group : groups_) all_steps += steps(group);
    tile.lookahead = Lookahead::over(weights.data + panel_size, panel_size, all_steps);
  }
  for (const Group& group : groups_) {
    const int64_t tap_size = source_channels_ * panel_width_;
    if (tap_by_tap_)
      tile.lookahead = Lookahead::over(weights.data + group.runs[0].b + tap_size, tap_size, steps(group));
    tile.runs = group.runs;
    sweep(group.pixels);
  }
}

}  // namespace baton
