#pragma once

#include <cstdint>
#include <filesystem>

#include "runtime/io/data/options.h"

namespace baton {

/// Writes the first samples of `data` as safetensors, padded with zeros. The metadata `varies` lists, as
/// JSON, the arrays and axes along which the samples differ in size.
void write_sample(const std::filesystem::path& data, const DataOptions& options, std::int64_t samples,
                  const std::filesystem::path& file);

}  // namespace baton
