#pragma once

#include <filesystem>
#include <vector>

// The files in a run's folder, and which of them Baton wrote. It removes and replaces no others.
namespace baton {

constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kStatisticsFile = "statistics.jsonl";
constexpr const char* kLayoutFile = "layout.json";
constexpr const char* kEventsFolder = "tensorboard";
constexpr const char* kBestWeightsFile = "best.safetensors";
constexpr const char* kWeightsFile = "weights.safetensors";
constexpr const char* kModelFolder = "model";
constexpr const char* kTrainedOnnxFile = "trained.onnx";
constexpr const char* kTrainedOnnxData = "trained.onnx.data";

/// Those of `names`, which are among the above, that a run wrote into `out`.
std::vector<std::filesystem::path> written_by_a_run(const std::filesystem::path& out,
                                                    const std::vector<const char*>& names);
/// Throws a UserError if `out` has anything else under one of these names.
void refuse_to_replace(const std::filesystem::path& out, const std::vector<const char*>& names);
[[noreturn]] void refuse_to_replace(const std::filesystem::path& file);

/// Baton's files for TensorBoard.
std::vector<std::filesystem::path> event_files(const std::filesystem::path& out);

}  // namespace baton
