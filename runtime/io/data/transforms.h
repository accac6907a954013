#pragma once

#include <optional>

#include "runtime/io/data/array.h"
#include "runtime/io/data/options.h"

// What --resize, --normalize and the random changes do. An image's last two axes are its sides.
namespace baton {

/// Bilinear with antialiasing, as Pillow does it. `images` itself if `sides` is empty.
at::Tensor resized(const at::Tensor& images, const std::vector<std::int64_t>& sides);

/// As torchvision's RandomResizedCrop. The crop depends only on the seed and the sample.
at::Tensor randomly_cropped(const at::Tensor& image, std::int64_t sample, const DataOptions& options,
                            std::uint64_t seed);

/// The type that `transformed` gives. Throws a UserError if the options do not fit the array.
TensorType transformed_type(const std::string& name, TensorType type, const DataOptions& options);

/// Makes floats of the `images` of `samples`, bytes as shares of 255. The random changes need a `seed`, and
/// depend only on that and the sample.
at::Tensor transformed(const at::Tensor& images, IndexSpan samples, const DataOptions& options,
                       std::optional<std::uint64_t> seed);

}  // namespace baton
