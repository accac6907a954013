#include "runtime/engine/kernels/window.h"

namespace baton {

Slide Slide::completed() const {
  Slide slide = *this;
  const std::int64_t room = input + (2 * padding) - (dilation * (kernel - 1)) - 1;
  slide.output = room < 0 ? 0 : (room / stride) + 1;
  return slide;
}

std::vector<WindowLink> Window::links() const {
  std::vector<WindowLink> links;
  links.reserve(output_pixels() * taps());
  for_each_link([&](const WindowLink& link) { links.push_back(link); });
  return links;
}

}  // namespace baton
