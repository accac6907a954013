#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace baton {

/// A JPEG, PNG, WebP, BMP, TIFF or GIF image as it looks: upright, on white, as bytes [3, H, W]. Throws
/// std::invalid_argument for damage.
at::Tensor decode_image(std::string_view bytes);

}  // namespace baton
