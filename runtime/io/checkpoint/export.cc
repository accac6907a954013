#include "runtime/io/checkpoint/export.h"

#include <fmt/format.h>

#include <numeric>

#include "runtime/base/error/user_error.h"
#include "runtime/io/checkpoint/store.h"
#include "runtime/io/weights/model_writer.h"

namespace baton {
namespace {

Checkpoint checkpoint_at(const std::filesystem::path& from) {
  std::optional<Checkpoint> checkpoint;
  if (std::filesystem::exists(manifest_path(from))) {
    checkpoint.emplace(from).verify();
  } else {
    checkpoint = CheckpointStore(from).newest_whole();
  }
  if (!checkpoint) {
    throw UserError(fmt::format("{} holds no finished checkpoint", from.string()),
                    "pass the --out of a run with --save-every, or one of the folders in its checkpoints/");
  }
  return std::move(*checkpoint);
}

}  // namespace

std::int64_t export_checkpoint(const std::filesystem::path& from, const std::filesystem::path& output,
                               const std::vector<std::string>& base) {
  const Checkpoint checkpoint = checkpoint_at(from);
  const std::vector<Weight>& weights = checkpoint.manifest().weights;
  check_distinct(output, {base.begin(), base.end()});
  std::vector<bool> held;
  std::vector<Need> needs;
  for (const Weight& weight : weights) {
    held.push_back(checkpoint.holds(weight));
    needs.push_back(held.back() ? Need::optional : Need::required);
  }
  const std::optional<GivenWeights> given =
      base.empty() ? std::nullopt : std::optional<GivenWeights>(std::in_place, base, weights, needs, false);
  const WeightSource source = [&](int weight, std::int64_t first, const at::Tensor& into) {
    held[weight] ? checkpoint.read_value(weights[weight], first, into)
                 : given->find(weight)->read(first, into);
  };
  if (given) {
    std::vector<int> all(weights.size());
    std::iota(all.begin(), all.end(), 0);
    checkpoint.check_base(weights, all, source);
  }
  const Metadata metadata = metadata_of(checkpoint.manifest().settings);
  if (given && given->model_folder() != nullptr) {
    ModelWriter(output, *given, metadata).finish(source);
  } else {
    const bool whole = given || std::ranges::count(held, false) == 0;
    ModelWriter(output, weights, metadata, whole ? std::nullopt : std::optional(held)).finish(source);
  }
  return checkpoint.manifest().step;
}

std::int64_t export_state(const std::filesystem::path& from, const std::filesystem::path& output) {
  const Checkpoint checkpoint = checkpoint_at(from);
  const Weight counters{.type =
                            TensorType::fixed(DType::f64, checkpoint.first_piece(kind::kCounters, "").sizes)};
  std::vector<std::pair<std::string, const Weight*>> arrays = {{kind::kCounters, &counters}};
  for (const Weight& weight : checkpoint.manifest().weights) {
    if (checkpoint.has(kind::kValue, weight.name)) arrays.emplace_back(kind::kValue, &weight);
    for (const std::string& kind : checkpoint.state_of(weight.name)) arrays.emplace_back(kind, &weight);
  }
  std::vector<SafetensorsWriter::Entry> entries;
  for (const auto& [kind, weight] : arrays) {
    const MappedTensor& piece = checkpoint.first_piece(kind, weight->name);
    entries.push_back({piece_name(kind, 0, weight->name), piece.dtype,
                       kind::is_whole(kind) ? piece.sizes : weight->type.sizes(0)});
  }
  Metadata metadata = checkpoint.manifest().settings;
  metadata["step"] = std::to_string(checkpoint.manifest().step);
  SafetensorsWriter file(output, entries, metadata);
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const auto& [kind, weight] = arrays[index];
    const WeightSource source = [&](int /*weight*/, std::int64_t first, const at::Tensor& into) {
      if (kind::is_whole(kind)) return checkpoint.first_piece(kind, weight->name).read(first, into);
      kind == kind::kValue ? checkpoint.read_value(*weight, first, into)
                           : checkpoint.read(kind, weight->name, first, into);
    };
    stream_weight(source, 0, c10::multiply_integers(entries[index].sizes), entries[index].dtype,
                  std::bind_front(&SafetensorsWriter::put, &file, entries[index].name));
  }
  file.commit(/*syncs=*/false);
  return checkpoint.manifest().step;
}

}  // namespace baton
