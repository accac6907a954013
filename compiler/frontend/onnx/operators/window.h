#pragma once

#include "compiler/frontend/onnx/operators/call.h"

namespace baton::onnx_frontend {

/// How a convolution or a pooling slides over the spatial axes. Each list has one entry for each of them.
struct Window {
  /// Reads the attributes that these operators share, and resolves `auto_pad` for an input of size `extent`.
  Window(const Call& call, at::IntArrayRef extent, Integers kernel_sizes);

  std::size_t rank() const { return kernel.size(); }
  /// The distance that the kernel covers, holes included.
  std::int64_t span(std::size_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  bool is_dilated() const;
  /// Whether ATen's pooling can do the padding itself.
  bool suits_native_pooling() const;

  Tensor padded(const Tensor& x, const at::Scalar& value) const;
  /// The windows of a padded tensor: [batch, channel, positions..., kernel element].
  /// Where `ceil_mode` lets the last one overhang, it is filled with `filler`.
  Tensor unfolded(const Tensor& padded_input, const at::Scalar& filler) const;

  Integers kernel;
  Integers strides;
  Integers dilations;
  Integers before;
  Integers after;
  bool round_up;
};

/// Pads the last axes of `x`. Negative amounts crop.
Tensor pad_last_axes(const Tensor& x, const Integers& before, const Integers& after, const at::Scalar& value);

}  // namespace baton::onnx_frontend
