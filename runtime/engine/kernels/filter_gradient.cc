#include "runtime/engine/kernels/filter_gradient.h"

#include <algorithm>
#include <vector>

#include "runtime/engine/kernels/simd.h"

// Both ways sum a matrix with a row for each channel and tap and a column for each filter, over the pixels
// of all images. Its transpose is the gradient.

namespace baton {
namespace {

using std::int64_t;

/// The pixels that a tile sums at a time. Their gradients stay in the first-level cache for all taps.
constexpr int64_t kChunkPixels = 128;

/// A tile's rows are channels of one tap. Both operands are packed pixel by pixel with the images innermost,
/// so that each link of the window is one run.
class ManyChannels {
 public:
  ManyChannels(const ConvolutionShape& shape, int64_t images)
      : shape_(shape),
        images_(images),
        taps_(shape.window.taps()),
        inputs_(shape.window.input_pixels() * images, shape.channels, kLeftPanelWidth),
        grads_(shape.window.output_pixels() * images, shape.filters) {
    const int64_t chunk = divide_up(kChunkPixels, images);
    runs_.resize(divide_up(shape.window.output_pixels(), chunk) * taps_);
    for (const WindowLink& link : shape.window.links()) {
      append(runs_[(link.output / chunk * taps_) + link.tap],
             {link.input * images * inputs_.width(), link.output * images * grads_.width(), images},
             inputs_.width(), grads_.width());
    }
  }

  void sum(const float* input, const float* grad, float* result, bool accumulate) const {
    const Matrix first_input{input, shape_.window.input_pixels(), shape_.channels, shape_.channels};
    const Matrix first_grad{grad, shape_.window.output_pixels(), shape_.filters, shape_.filters};
    parallel_for(images_, first_input.rows * first_input.columns, [&](int64_t begin, int64_t end) {
      for (int64_t image = begin; image < end; ++image) {
        for (auto [matrix, panels] : {std::pair(first_input, &inputs_), std::pair(first_grad, &grads_)}) {
          matrix.data += image * matrix.rows * matrix.columns;
          panels->fill(matrix, image, images_);
        }
      }
    });
    const int64_t row_length = shape_.channels * taps_;
    parallel_for(grads_.count() * inputs_.count(), grads_.rows() * taps_ * inputs_.width(),
                 [&](int64_t begin, int64_t end) {
                   const Buffer sums(inputs_.width() * taps_ * grads_.width());
                   for (int64_t block = begin; block < end; ++block) {
                     const int64_t filters = block / inputs_.count();
                     const int64_t channels = block % inputs_.count();
                     float* corner = result + (filters * grads_.width() * row_length) +
                                     (channels * inputs_.width() * taps_);
                     sum_block(inputs_.panel(channels), grads_.panel(filters), sums.data(),
                               {corner, row_length, nullptr, accumulate});
                   }
                 });
  }

 private:
  void sum_block(const Matrix& inputs, const Matrix& grads, float* sums, const Output& result) const {
    Tile tile{
        .columns = grads.columns, .a_step = inputs.row_stride, .b = grads.data, .b_step = grads.row_stride};
    int64_t fetched_rows = 0;
    for (int64_t index = 0; index < std::ssize(runs_); ++index) {
      tile.runs = runs_[index];
      tile.accumulate = index >= taps_;
      if (tile.accumulate && tile.runs.empty()) continue;
      int64_t depth = 0;
      for (const Run& run : tile.runs) depth += run.length;
      for (int64_t first = 0; first < inputs.columns; first += tile.rows) {
        tile.rows = next_tile_rows(inputs.columns - first);
        for (int row = 0; row < tile.rows; ++row) {
          tile.a[row] = inputs.data + first + row;
          tile.c[row] = sums + ((((first + row) * taps_) + (index % taps_)) * grads.row_stride);
        }
        tile.lookahead =
            depth > 0 && fetched_rows < grads.columns
                ? Lookahead::over(result.at(fetched_rows++, 0).data, inputs.columns * taps_, depth)
                : Lookahead();
        compute(tile);
      }
    }
    write_transposed({sums, inputs.columns * taps_, grads.columns, grads.row_stride}, result);
  }

  const ConvolutionShape& shape_;
  int64_t images_;
  int64_t taps_;
  Panels inputs_;
  Panels grads_;
  /// For each chunk of output pixels and each tap.
  std::vector<std::vector<Run>> runs_;
};

/// Too few channels to fill a tile: an image is padded, so that a tile's rows can be of different taps.
class FewChannels {
 public:
  explicit FewChannels(const ConvolutionShape& shape)
      : shape_(shape),
        line_((shape.window.across.input + (2 * shape.window.across.padding)) * shape.channels),
        padded_(Buffer::zeros((shape.window.down.input + (2 * shape.window.down.padding)) * line_)),
        grads_(Buffer::zeros((shape.window.output_pixels() * shape.filters) + simd::lanes)),
        sums_(Buffer::zeros(shape.channels * shape.window.taps() * shape.filters)) {
    const auto& [down, across] = shape.window;
    for (int64_t row = 0; row < shape.channels * shape.window.taps(); ++row) {
      const int64_t tap = row % shape.window.taps();
      places_.push_back((tap / across.kernel * down.dilation * line_) +
                        (tap % across.kernel * across.dilation * shape.channels) +
                        (row / shape.window.taps()));
    }
    for (int64_t row = 0; row < down.output; ++row) {
      runs_.push_back({row * down.stride * line_, row * across.output * shape.filters, across.output});
    }
  }

  void add_image(const float* input, const float* grad) const {
    const auto& [down, across] = shape_.window;
    const int64_t length = across.input * shape_.channels;
    for (int64_t row = 0; row < down.input; ++row) {
      std::copy_n(input + (row * length), length,
                  padded_.data() + ((row + down.padding) * line_) + (across.padding * shape_.channels));
    }
    if (shape_.filters % simd::lanes != 0) {
      // Whole vectors reach beyond the last pixel.
      std::copy_n(grad, shape_.window.output_pixels() * shape_.filters, grads_.data());
      grad = grads_.data();
    }
    const int64_t chunk =
        std::max<int64_t>(1, kChunkPixels * 64 / std::min<int64_t>(shape_.filters, 64) / across.output);
    for (int64_t first = 0; first < down.output; first += chunk) {
      for (int64_t filter = 0; filter < shape_.filters; filter += tile_columns()) {
        add_chunk(std::span(runs_).subspan(first, std::min(chunk, down.output - first)), grad, filter);
      }
    }
  }

  Matrix sums() const { return {sums_.data(), std::ssize(places_), shape_.filters, shape_.filters}; }

 private:
  void add_chunk(std::span<const Run> runs, const float* grad, int64_t filter) const {
    Tile tile{.columns = std::min(tile_columns(), shape_.filters - filter),
              .a_step = shape_.window.across.stride * shape_.channels,
              .b = grad + filter,
              .b_step = shape_.filters,
              .runs = runs,
              .accumulate = true};
    const int64_t depth = std::ssize(runs) * shape_.window.across.output;
    tile.lookahead = Lookahead::over(grad + runs[0].b + (depth * shape_.filters), shape_.filters,
                                     divide_up(std::ssize(places_), kTileRows));
    for (int64_t first = 0; first < std::ssize(places_); first += tile.rows) {
      tile.rows = next_tile_rows(std::ssize(places_) - first);
      for (int row = 0; row < tile.rows; ++row) {
        tile.a[row] = padded_.data() + places_[first + row];
        tile.c[row] = sums_.data() + ((first + row) * shape_.filters) + filter;
      }
      compute(tile);
    }
  }

  const ConvolutionShape& shape_;
  int64_t line_;
  Buffer padded_;
  Buffer grads_;
  Buffer sums_;
  /// Of each channel and tap within the padded image, for the first output pixel.
  std::vector<int64_t> places_;
  std::vector<Run> runs_;
};

}  // namespace

void filter_gradient(const ConvolutionShape& shape, int64_t images, const float* input, const float* grad,
                     float* result, bool accumulate) {
  const int64_t input_size = shape.window.input_pixels() * shape.channels;
  const int64_t grad_size = shape.window.output_pixels() * shape.filters;
  if (shape.channels >= simd::lanes) {
    constexpr int64_t least_run = 8;
    constexpr int64_t pixels_in_cache = 1024;
    const int64_t passes =
        divide_up(images, std::max(least_run, pixels_in_cache / shape.window.output_pixels()));
    for (int64_t pass = 0; pass < passes; ++pass) {
      const int64_t first = images * pass / passes;
      ManyChannels(shape, (images * (pass + 1) / passes) - first)
          .sum(input + (first * input_size), grad + (first * grad_size), result, accumulate || pass > 0);
    }
    return;
  }
  std::vector<FewChannels> parts;
  const int64_t count = std::min<int64_t>(images, thread_count());
  parts.reserve(count);
  for (int64_t part = 0; part < count; ++part) parts.emplace_back(shape);
  parallel_for(count, images * grad_size * shape.window.taps() / count, [&](int64_t begin, int64_t end) {
    for (int64_t image = images * begin / count; image < images * end / count; ++image) {
      parts[begin].add_image(input + (image * input_size), grad + (image * grad_size));
    }
  });
  for (const FewChannels& part : parts) {
    write_transposed(part.sums(), {result, part.sums().rows, nullptr, accumulate});
    accumulate = true;
  }
}

}  // namespace baton
