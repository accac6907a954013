#include "runtime/io/weights/model_writer.h"

#include <c10/util/accumulate.h>

#include <nlohmann/json.hpp>
#include <ranges>

#include "runtime/io/weights/config_text.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

using Entry = SafetensorsWriter::Entry;

Entry entry_of(const std::string& name, const Weight& weight) {
  return {name, to_torch(weight.type.dtype), weight.type.sizes(0)};
}

c10::ScalarType commonest_type(const std::vector<Weight>& weights) {
  std::map<c10::ScalarType, std::int64_t> elements = {{at::kByte, 0}};
  for (const Weight& weight : weights) {
    if (weight.is_parameter() && is_floating(weight.type.dtype))
      elements[to_torch(weight.type.dtype)] += weight.type.elements(0);
  }
  return std::ranges::max_element(elements, {}, &decltype(elements)::value_type::second)->first;
}

/// Empty if the folder has the model's names.
std::string stored_names(const GivenWeights& given) {
  nlohmann::json table;
  for (int index = 0; index < std::ssize(given.weights()); ++index) {
    const Weight& weight = given.weights()[index];
    if (weight.role == WeightRole::constant || weight.name.ends_with(kReferenceEnding)) continue;
    std::vector<std::string> names = {given.new_name_in_folder(index)};
    if (const auto copies = given.copies_in_folder(index); !copies.empty()) {
      const auto pieces = std::views::keys(copies.front()->pieces);
      names.assign(pieces.begin(), pieces.end());
    }
    if (names != std::vector{weight.name}) table[weight.name] = names;
  }
  return table.empty() ? "" : table.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

ModelWriter::ModelWriter(const std::filesystem::path& file, const std::vector<Weight>& weights,
                         Metadata metadata, const std::optional<std::vector<bool>>& only)
    : targets_(weights.size()), was_put_(weights.size()) {
  std::vector<Entry> entries;
  for (std::size_t weight = 0; weight < weights.size(); ++weight) {
    if (weights[weight].role == WeightRole::constant || (only && !only->at(weight))) continue;
    for (const std::string& name : weights[weight].names())
      targets_[weight].push_back({.entry = entries.emplace_back(entry_of(name, weights[weight]))});
  }
  if (only) metadata[kOnlyTrained] = "true";
  SafetensorsWriter& writer =
      files_.try_emplace("", file, std::move(entries), std::move(metadata)).first->second;
  for (Target& target : std::views::join(targets_)) target.file = &writer;
}

ModelWriter::ModelWriter(const std::filesystem::path& folder, const GivenWeights& given, Metadata metadata)
    : draft_(std::in_place, folder),
      base_(given.model_folder()),
      dtype_(commonest_type(given.weights())),
      targets_(given.weights().size()),
      was_put_(targets_.size()) {
  std::map<std::string, Entry> entries;
  std::string last_shard;
  for (const auto& [name, held] : base_->entries) {
    entries[name] = {name, held.tensor.dtype, held.tensor.sizes};
    last_shard = std::max(last_shard, shards_[name] = held.shard);
  }
  for (int index = 0; index < std::ssize(targets_); ++index) {
    const Weight& weight = given.weights()[index];
    if (weight.name.ends_with(kReferenceEnding)) continue;
    const std::vector<const StoredWeight*> copies = given.copies_in_folder(index);
    // Its codes and scales are copied as they are.
    if (!copies.empty() && copies.front()->quantization()) continue;
    for (const StoredWeight* copy : copies) {
      std::int64_t first = 0;
      for (const auto& [name, held] : copy->pieces) {
        Entry& entry = entries.at(name);
        entry.dtype = type_to_hold(held.dtype, to_torch(weight.type.dtype));
        was_converted_ |= entry.dtype != held.dtype;
        targets_[index].push_back({.entry = entry, .first = std::exchange(first, first + held.elements())});
      }
    }
    if (!targets_[index].empty() || weight.role == WeightRole::constant) continue;
    const std::string name = given.new_name_in_folder(index);
    targets_[index].push_back({.entry = entries[name] = entry_of(name, weight)});
    shards_[name] = last_shard;
  }
  std::map<std::string, std::vector<Entry>> by_shard;
  for (const auto& [name, entry] : entries) by_shard[shards_.at(name)].push_back(entry);
  metadata.merge(Metadata(kWrittenByBaton));
  const std::string names = stored_names(given);
  for (auto& [shard, in_shard] : by_shard) {
    if (shard == last_shard && !names.empty()) metadata[kStoredNames] = names;
    std::filesystem::create_directories((draft_->path() / shard).parent_path());
    files_.try_emplace(shard, draft_->path() / shard, std::move(in_shard), metadata);
  }
  for (Target& target : std::views::join(targets_)) target.file = &files_.at(shards_.at(target.entry.name));
}

void ModelWriter::put(int weight, std::int64_t first, const at::Tensor& elements) {
  was_put_[weight] = true;
  for (const Target& target : targets_[weight]) {
    const std::int64_t begin = std::max(first, target.first);
    const std::int64_t end = std::min(first + elements.numel(), target.end());
    if (begin < end)
      target.file->put(target.entry.name, begin - target.first,
                       elements.reshape(-1).slice(0, begin - first, end - first));
  }
}

void ModelWriter::finish(const WeightSource& source) {
  for (int weight = 0; weight < std::ssize(targets_); ++weight) {
    if (was_put_[weight] || targets_[weight].empty()) continue;
    stream_weight(source, weight, targets_[weight].back().end(), targets_[weight].front().entry.dtype,
                  std::bind_front(&ModelWriter::put, this, weight));
  }
  if (draft_) return finish_folder();
  files_.begin()->second.commit();
}

void ModelWriter::finish_folder() {
  std::map<std::string, WeightFiles::Entry> extra = base_->entries;
  for (const Target& target : std::views::join(targets_)) extra.erase(target.entry.name);
  for (const auto& [name, held] : extra) {
    for_each_piece(held.tensor.elements(), [&](std::int64_t first, std::int64_t count) {
      files_.at(held.shard).put(name, first, held.tensor.read(first, count));
    });
  }
  std::int64_t bytes = 0;
  for (SafetensorsWriter& file : std::views::values(files_)) {
    file.commit();
    bytes += file.bytes();
  }
  if (base_->has_index) {
    const nlohmann::json index = {{"metadata", {{"total_size", bytes}}}, {"weight_map", shards_}};
    write_text_file(draft_->path() / kIndexFile,
                    index.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  }
  draft_->commit(*base_, dtype_, was_converted_);
}

at::Tensor merge_copies(std::span<const at::Tensor> copies) {
  const at::Tensor& first = copies.front();
  if (copies.size() == 1 || !(first.is_floating_point() || first.is_complex())) return first;
  at::Tensor sum = first.to(c10::promoteTypes(first.scalar_type(), at::kDouble));
  for (const at::Tensor& copy : copies.subspan(1)) sum = sum.add(copy);
  return sum.div(std::ssize(copies)).to(first.scalar_type());
}

}  // namespace baton
