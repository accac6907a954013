#pragma once

#include <filesystem>

#include "runtime/io/data/array.h"

// NumPy's files are mapped, unless they are compressed. Pickled arrays are refused.
namespace baton {

Stored read_npy(const std::filesystem::path& path);
StoredArrays read_npz(const std::filesystem::path& path);

}  // namespace baton
