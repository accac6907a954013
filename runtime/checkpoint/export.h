#pragma once

#include <cstdint>
#include <filesystem>

namespace baton {

/// Writes a checkpoint's weights as one safetensors file, and returns its step. `from` is a checkpoint's
/// folder, or a run's `--out`, of which the newest whole checkpoint is taken.
std::int64_t export_checkpoint(const std::filesystem::path& from, const std::filesystem::path& output);

}  // namespace baton
