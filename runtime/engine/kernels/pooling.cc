#include "runtime/engine/kernels/pooling.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "runtime/engine/kernels/simd.h"
#include "runtime/engine/kernels/tensors.h"

namespace baton {

using std::int64_t;

std::array<at::Tensor, 2> max_pool(const at::Tensor& image, const Window& window) {
  const int64_t channels = image.size(1);
  const std::array sizes = {image.size(0), channels, window.down.output, window.across.output};
  std::array results = {new_image(sizes), new_image(sizes, at::kLong)};
  const int64_t inputs = window.input_pixels();
  const int64_t outputs = window.output_pixels();
  // The input pixels of all windows, and where each window's end.
  std::vector<int> covered;
  std::vector<int> ends;
  covered.reserve(outputs * window.taps());
  ends.reserve(outputs);
  window.for_each_link([&](const WindowLink& link) {
    covered.push_back(static_cast<int>(link.input));
    ends.resize(link.output + 1);
    ends.back() = static_cast<int>(covered.size());
  });
  simd::for_items(
      image.size(0), inputs * channels,
      [=, all = floats_of(image), pixels = covered.data(), end = ends.data(),
       out = mutable_floats_of(results[0]), indices = results[1].mutable_data_ptr<int64_t>()](int64_t item)
          BATON_INLINE {
            simd::for_pieces(channels, [&]<int Width>(int64_t channel) BATON_INLINE {
              using Pixels = simd::Vector<int, Width>;
              const float* source = all + (item * inputs * channels) + channel;
              for (int64_t output = 0, link = 0; output < outputs; ++output) {
                simd::Vector<float, Width> most = -std::numeric_limits<float>::infinity();
                Pixels where = pixels[link];
                for (const int64_t last = end[output]; link < last; ++link) {
                  const auto value = simd::load_exactly<Width>(source + (pixels[link] * channels));
                  const Pixels better =
                      (value > most) | (value != value);  // NOLINT(misc-redundant-expression): NaN wins.
                  most = better ? value : most;
                  where = better ? Pixels(pixels[link]) : where;
                }
                const int64_t place = (((item * outputs) + output) * channels) + channel;
                simd::store_exactly(out + place, most);
                simd::store_exactly(indices + place,
                                    __builtin_convertvector(where, simd::Vector<int64_t, Width>));
              }
            });
          });
  return results;
}

at::Tensor max_pool_backward(const at::Tensor& grad, const at::Tensor& indices,
                             c10::IntArrayRef input_sizes) {
  at::Tensor result = new_image(input_sizes);
  const int64_t channels = grad.size(1);
  const int64_t input_size = result.numel() / grad.size(0);
  const int64_t output_size = grad.numel() / grad.size(0);
  simd::for_items(grad.size(0), input_size,
                  [=, grads = floats_of(grad), where = indices.const_data_ptr<int64_t>(),
                   out = mutable_floats_of(result)](int64_t item) BATON_INLINE {
                    float* image = out + (item * input_size);
                    std::fill_n(image, input_size, 0.0F);
                    for (int64_t first = item * output_size; first < (item + 1) * output_size;
                         first += channels) {
                      for (int64_t channel = 0; channel < channels; ++channel) {
                        image[(where[first + channel] * channels) + channel] += grads[first + channel];
                      }
                    }
                  });
  return result;
}

}  // namespace baton
