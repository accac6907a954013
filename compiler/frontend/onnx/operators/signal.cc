// Fourier transforms, windows and mel filters, with which speech models make their features.

#include <numbers>

#include "compiler/frontend/onnx/operators/handlers.h"

namespace baton::onnx_frontend {
namespace {

constexpr double full_turn = 2 * std::numbers::pi;
constexpr std::int64_t longest_transform = 8192;

/// Transforms [..., samples, 1 or 2] to [..., bins, 2] by a product with the Fourier matrix, which needs no
/// complex type. Missing samples count as zero. It works in doubles, so that empty bins stay empty.
Tensor fourier(const Tensor& signal, std::int64_t length, std::int64_t bins, bool inverse) {
  TORCH_CHECK(length > 0 && length <= longest_transform, "Baton's Fourier transform takes 1 to ",
              longest_transform, " samples, not ", length);
  const Tensor x = signal.slice(-2, 0, length).to(at::kDouble);
  const Tensor turns = at::outer(at::arange(x.size(-2), at::kDouble), at::arange(bins, at::kDouble));
  const Tensor angles = turns.remainder(length) * ((inverse ? full_turn : -full_turn) / length);
  const Tensor cos = angles.cos();
  const Tensor sin = angles.sin();
  Tensor real = x.select(-1, 0).matmul(cos);
  Tensor imaginary = x.select(-1, 0).matmul(sin);
  if (x.size(-1) == 2) {
    real = real - x.select(-1, 1).matmul(sin);
    imaginary = imaginary + x.select(-1, 1).matmul(cos);
  }
  const Tensor result = at::stack({real, imaginary}, -1);
  return (inverse ? result / length : result).to(signal.scalar_type());
}

/// The real signal that has this half of a spectrum. All bins but the first and the middle one stand for two.
Tensor from_half_spectrum(const Tensor& spectrum, std::int64_t length) {
  const Tensor half = spectrum.slice(-2, 0, (length / 2) + 1);
  Reals counts;
  for (std::int64_t bin = 0; bin < half.size(-2); ++bin)
    counts.push_back(bin == 0 || 2 * bin == length ? 1 : 2);
  return fourier(half * table_of(counts, half.scalar_type()).unsqueeze(1), length, length, true)
      .slice(-1, 0, 1);
}

Tensor dft(const Call& c) {
  const std::int64_t axis = c.opset < 20 ? c.axis(1) : c.integer_in(2, -2);
  const Tensor x = c[0].movedim(axis, -2);
  const bool inverse = c.flag("inverse");
  const bool half = c.flag("onesided");
  if (inverse && half) return from_half_spectrum(x, c.integer_in(1, 2 * (x.size(-2) - 1))).movedim(-2, axis);
  const std::int64_t length = c.integer_in(1, x.size(-2));
  return fourier(x, length, half ? (length / 2) + 1 : length, inverse).movedim(-2, axis);
}

Tensor stft(const Call& c) {
  const Tensor signal = c[0].dim() == 2 ? c[0].unsqueeze(2) : c[0];
  const std::int64_t length = c.integer_in(3, c.has(2) ? c[2].size(0) : signal.size(1));
  Tensor frames = signal.unfold(1, length, c.integer_in(1));
  if (c.has(2)) frames = frames * c[2];
  return fourier(frames.transpose(2, 3), length, c.flag("onesided", true) ? (length / 2) + 1 : length, false);
}

Tensor cosine_window(const Call& c, double constant, double first, double second) {
  const std::int64_t size = c.integer_in(0);
  const Tensor angles =
      at::arange(size, at::kDouble) * (full_turn / (c.flag("periodic", true) ? size : size - 1));
  return (constant - first * angles.cos() + second * (2 * angles).cos())
      .to(c.dtype("output_datatype", at::kFloat));
}

Tensor mel_weights(const Call& c) {
  const std::int64_t filters = c.integer_in(0);
  const std::int64_t length = c.integer_in(1);
  const auto mel_of = [&](std::size_t operand) {
    return 2595 * std::log10(1 + (c.reals_in(operand).at(0) / 700));
  };
  const Tensor mels =
      at::arange(filters + 2, at::kDouble) * ((mel_of(4) - mel_of(3)) / (filters + 2)) + mel_of(3);
  const Tensor edges = (700 * (at::pow(10, mels / 2595) - 1) * (length + 1) / c.integer_in(2)).floor();
  const Tensor low = edges.slice(0, 0, -2);
  const Tensor peak = edges.slice(0, 1, -1);
  const Tensor high = edges.slice(0, 2);
  const Tensor bins = at::arange((length / 2) + 1, at::kDouble).unsqueeze(1);
  const Tensor slopes = at::where(bins < peak, (bins - low) / (peak - low), (high - bins) / (high - peak));
  return at::where(bins == peak, 1, slopes.clamp_min(0))
      .nan_to_num(0)
      .to(c.dtype("output_datatype", at::kFloat));
}

}  // namespace

Handlers signal_handlers() {
  return {
      {"BlackmanWindow", [](const Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", dft},
      {"HammingWindow", [](const Call& c) { return cosine_window(c, 25.0 / 46, 21.0 / 46, 0); }},
      {"HannWindow", [](const Call& c) { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weights},
      {"STFT", stft},
  };
}

}  // namespace baton::onnx_frontend
