#include "compiler/frontend/onnx/operators/window.h"

namespace baton::onnx_frontend {

Window::Window(const Call& call, at::IntArrayRef extent, Integers kernel_sizes)
    : kernel(std::move(kernel_sizes)),
      strides(call.integers("strides", Integers(rank(), 1))),
      dilations(call.integers("dilations", Integers(rank(), 1))),
      before(call.integers("pads", Integers(2 * rank()))),
      round_up(call.flag("ceil_mode")) {
  TORCH_CHECK(rank() > 0 && extent.size() == rank() && strides.size() == rank() &&
                  dilations.size() == rank() && before.size() == 2 * rank(),
              call.op, " has attributes that do not fit ", extent.size(), " spatial axes");
  TORCH_CHECK(
      std::ranges::min(kernel) > 0 && std::ranges::min(strides) > 0 && std::ranges::min(dilations) > 0,
      call.op, " needs positive kernel sizes, strides and dilations");
  after.assign(before.begin() + std::ssize(kernel), before.end());
  before.resize(rank());

  const std::string mode = call.text("auto_pad", "NOTSET");
  if (!mode.starts_with("SAME")) return;
  for (std::size_t i = 0; i < rank(); ++i) {
    const std::int64_t last_start = (extent[i] - 1) / strides[i] * strides[i];
    const std::int64_t total = std::max<std::int64_t>(last_start + span(i) - extent[i], 0);
    before[i] = mode == "SAME_UPPER" ? total / 2 : total - (total / 2);
    after[i] = total - before[i];
  }
}

bool Window::is_dilated() const { return std::ranges::max(dilations) > 1; }

bool Window::suits_native_pooling() const {
  for (std::size_t i = 0; i < rank(); ++i) {
    if (before[i] != after[i] || 2 * before[i] > kernel[i]) return false;
  }
  return rank() <= 3;
}

Tensor Window::padded(const Tensor& x, const at::Scalar& value) const {
  return pad_last_axes(x, before, after, value);
}

Tensor Window::unfolded(const Tensor& padded_input, const at::Scalar& filler) const {
  Integers overhang(rank());
  for (std::int64_t i = 0; round_up && i < std::ssize(kernel); ++i) {
    const std::int64_t size = padded_input.size(2 + i);
    std::int64_t last_start = (size - span(i) + strides[i] - 1) / strides[i] * strides[i];
    // No window may start in the padding at the end.
    if (last_start >= size - after[i]) last_start -= strides[i];
    overhang[i] = last_start + span(i) - size;
  }
  Tensor windows = pad_last_axes(padded_input, Integers(rank()), overhang, filler);
  for (std::int64_t i = 0; i < std::ssize(kernel); ++i) {
    windows = windows.unfold(2 + i, span(i), strides[i]).slice(-1, 0, {}, dilations[i]);
  }
  return windows.flatten(2 + std::ssize(kernel));
}

Tensor pad_last_axes(const Tensor& x, const Integers& before, const Integers& after,
                     const at::Scalar& value) {
  Integers amounts;
  for (std::size_t i = before.size(); i-- > 0;) amounts.insert(amounts.end(), {before[i], after[i]});
  if (std::ranges::all_of(amounts, [](std::int64_t amount) { return amount == 0; })) return x;
  return at::constant_pad_nd(x, amounts, value);
}

}  // namespace baton::onnx_frontend
