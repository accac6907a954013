#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace baton {

/// Writes a checkpoint's weights as one safetensors file, and returns its step. `from` is a checkpoint's
/// folder, or a run's `--out`, of which the newest whole checkpoint is taken.
///
/// `base` is the run's `--init-from`. It fills in what the checkpoint leaves out, and where it is a model
/// folder, so is the output.
std::int64_t export_checkpoint(const std::filesystem::path& from, const std::filesystem::path& output,
                               const std::vector<std::string>& base = {});

/// Writes all that a checkpoint holds as one file of whole pieces, for `Checkpoint::of_file`.
std::int64_t export_state(const std::filesystem::path& from, const std::filesystem::path& output);

}  // namespace baton
