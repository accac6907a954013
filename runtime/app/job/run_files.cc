#include "runtime/app/job/run_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "runtime/base/error/user_error.h"
#include "runtime/base/file/input_file.h"
#include "runtime/io/checkpoint/authorship.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/report/metrics_log.h"
#include "runtime/io/safetensors/safetensors.h"
#include "runtime/io/weights/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kStartBytes = 1 << 16;

bool is_layout_note(const fs::path& file) {
  const std::string text = start_of_file(file, kStartBytes);
  return text.starts_with("{\n  \"batch_size\": ") && text.find("\n  \"shard\": ") != std::string::npos &&
         text.find("\n  \"version\": ") != std::string::npos;
}

bool has_seen_a_run(const fs::path& out) {
  return is_layout_note(out / kLayoutFile) || !event_files(out).empty() ||
         !CheckpointStore(out).files().empty();
}

/// Whether some of the largest weight's bytes are in `file`.
bool holds_weights_of(const fs::path& file, const fs::path& weights) {
  if (start_of_file(file, 1).empty() || !is_safetensors_of_baton(weights)) return false;
  const Safetensors stored = map_safetensors(weights);
  if (stored.tensors.empty()) return false;
  const MappedTensor largest =
      std::ranges::max(std::views::values(stored.tensors), {}, &MappedTensor::elements);
  const std::string_view sample(
      largest.start.get(), std::min<std::int64_t>(largest.elements(), 256) * c10::elementSize(largest.dtype));
  const InputFile copy(file, "");
  return std::string_view(copy.map().get(), copy.size()).find(sample) != std::string_view::npos;
}

bool is_written_by_a_run(const fs::path& out, std::string_view name) {
  const fs::path file = out / name;
  if (name == kModelFolder) return !fs::is_symlink(file) && is_written_by_baton(file);
  if (name == kLayoutFile) return is_layout_note(file);
  if (name == kMetricsFile || name == kStatisticsFile) {
    const std::string start = start_of_file(file, kStartBytes);
    return fs::is_regular_file(fs::symlink_status(file)) &&
           (start.empty() || (step_of_line(start) && has_seen_a_run(out)));
  }
  if (name == kWeightsFile || name == kBestWeightsFile)
    return is_safetensors_of_baton(file) && has_seen_a_run(out);
  // ONNX files have no mark of Baton's, but are copies of the weights beside them.
  return holds_weights_of(file, out / kWeightsFile) ||
         (name == kTrainedOnnxFile && holds_weights_of(out / kTrainedOnnxData, out / kWeightsFile));
}

bool is_there(const fs::path& file) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(file, absent));
}

}  // namespace

std::vector<fs::path> written_by_a_run(const fs::path& out, const std::vector<const char*>& names) {
  std::vector<fs::path> files;
  for (const char* name : names) {
    if (is_there(out / name) && is_written_by_a_run(out, name)) files.push_back(out / name);
  }
  return files;
}

void refuse_to_replace(const fs::path& out, const std::vector<const char*>& names) {
  for (const char* name : names) {
    if (is_there(out / name) && !is_written_by_a_run(out, name)) refuse_to_replace(out / name);
  }
}

void refuse_to_replace(const fs::path& file) {
  throw UserError(fmt::format("the run would replace {}, which Baton did not write", file.string()),
                  "move it away, or choose another --out");
}

std::vector<fs::path> event_files(const fs::path& out) {
  std::vector<fs::path> files;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(out / kEventsFolder, absent)) {
    const fs::path& file = entry.path();
    if (file.filename().string().starts_with("events.out.tfevents.") && file.extension() == ".baton")
      files.push_back(file);
  }
  return files;
}

}  // namespace baton
