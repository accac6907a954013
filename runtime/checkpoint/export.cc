#include "runtime/checkpoint/export.h"

#include <fmt/format.h>

#include "runtime/checkpoint/shelf.h"
#include "runtime/data/saved_model.h"
#include "runtime/error/user_error.h"

namespace baton {

std::int64_t export_checkpoint(const std::filesystem::path& from, const std::filesystem::path& output) {
  std::optional<Checkpoint> checkpoint;
  if (std::filesystem::exists(manifest_path(from))) {
    checkpoint.emplace(from).verify();
  } else {
    checkpoint = CheckpointShelf(from).newest_whole();
  }
  if (!checkpoint) {
    throw UserError(fmt::format("{} holds no finished checkpoint", from.string()),
                    "pass the --out of a run with --save-every, or one of the folders in its checkpoints/");
  }
  const std::vector<Weight>& weights = checkpoint->manifest().weights;
  save_model(output, weights, [&](int weight) { return checkpoint->value(weights[weight]); });
  return checkpoint->manifest().step;
}

}  // namespace baton
