#include "runtime/app/job/recall.h"

#include "runtime/io/checkpoint/damaged.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/data/preparation.h"
#include "runtime/io/weights/weight_files.h"

namespace baton {
namespace {

std::optional<Settings> newest_settings(const CheckpointStore& store) {
  for (const std::int64_t step : store.committed_steps()) {
    try {
      return read_manifest(store.path_of(step)).settings;
    } catch (const DamagedCheckpoint&) {
      continue;
    }
  }
  return std::nullopt;
}

/// The job refuses weights that cannot be opened, and then all ranks hear of it.
Metadata metadata_if_readable(const std::string& weights) {
  try {
    return WeightFiles(weights).metadata;
  } catch (const UserError&) {
    return {};
  }
}

}  // namespace

void recall_training(RunOptions& options) {
  DataOptions& reading = options.reading;
  const bool resumes = options.resume && !options.eval;
  if (const auto saved = resumes ? newest_settings(CheckpointStore(options.out)) : std::nullopt) {
    reading.is_resumed = true;
    reading.classes_as_text |= saved->contains(kClassesAsTextSetting);
    reading.earlier_classes = names_in(*saved, kClassesSetting);
    reading.columns = names_in(*saved, kColumnsSetting);
    return;
  }
  if (options.init_from.empty()) return;
  const std::string& weights = options.init_from.back();
  if (options.eval) return recall_preparation(WeightFiles(weights).metadata, weights, reading);
  DataOptions trained;
  recall_preparation(metadata_if_readable(weights), weights, trained);
  reading.columns = trained.columns;
  if (trained.classes && !reading.classes_as_text) reading.earlier_classes = *trained.classes;
}

}  // namespace baton
