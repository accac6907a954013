#pragma once

#include <filesystem>

#include "runtime/io/data/array.h"

// The format of MNIST, gzipped or not.
namespace baton {

/// Whether the name is like `train-images-idx3-ubyte.gz`.
bool names_idx_images(const std::filesystem::path& path);

/// The images as `x`, with one channel, and the labels in the file beside them as `target`.
StoredArrays read_idx_pair(const std::filesystem::path& images);

}  // namespace baton
