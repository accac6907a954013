#include "runtime/io/checkpoint/checkpoint.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <ranges>
#include <string_view>

#include "runtime/base/names/names.h"
#include "runtime/io/checkpoint/damaged.h"
#include "runtime/io/safetensors/safetensors.h"
#include "runtime/io/weights/model_writer.h"

namespace baton {
namespace {

bool is_of_optimizer(const std::string& name) {
  return name == kind::kFirstMoment || name == kind::kSecondMoment || name.starts_with("state.") ||
         kind::is_whole(name);
}

bool is_kind(const std::string& name) {
  return is_of_optimizer(name) || name == kind::kValue || name == kind::kCounters ||
         name == kind::kFingerprint || name == kind::kSplit;
}

}  // namespace

std::string piece_name(const std::string& kind, std::int64_t first, const std::string& weight) {
  return fmt::format("{}:{}:{}", kind, first, weight);
}

at::Tensor describe_part(const Weight& weight, int part) {
  std::vector<std::int64_t> numbers = {part, weight.placement.tensor.parts,
                                       SplitElements::of(weight.placement.tensor, weight.type).stride};
  numbers.insert(numbers.end(), weight.placement.tensor.segments.begin(),
                 weight.placement.tensor.segments.end());
  return at::tensor(numbers);
}

Checkpoint::Checkpoint(const std::filesystem::path& path) : path_(path), manifest_(read_manifest(path)) {
  for (const Weight& weight : manifest_.weights) shapes_[weight.name] = weight.type.sizes(0);
  try {
    for (int rank = 0; rank < std::ssize(manifest_.shards); ++rank) add_shard(rank, shard_path(path, rank));
  } catch (const UserError& error) {
    throw DamagedCheckpoint(path, error.what());
  }
  for (std::vector<Piece>& pieces : std::views::values(pieces_))
    std::ranges::stable_sort(pieces, {}, &Piece::first);
}

Checkpoint Checkpoint::of_file(const std::filesystem::path& file) {
  Checkpoint result;
  result.path_ = file;
  result.add_shard(0, file);
  return result;
}

std::vector<std::string> Checkpoint::state_of(const std::string& weight) const {
  std::vector<std::string> kinds;
  for (auto at = pieces_.lower_bound({weight, ""}); at != pieces_.end() && at->first.first == weight; ++at) {
    if (is_of_optimizer(at->first.second)) kinds.push_back(at->first.second);
  }
  return kinds;
}

/// Returns the part.
int Checkpoint::read_split(const std::string& weight, const MappedTensor& description) {
  const at::Tensor stored = description.read(0, description.elements()).to(at::kLong);
  const std::span numbers(stored.const_data_ptr<std::int64_t>(), stored.numel());
  const auto is_sound = [](std::int64_t number) { return number > 0 && number <= INT32_MAX; };
  if (numbers.size() < 4 || !std::ranges::all_of(numbers.subspan(1), is_sound))
    throw UserError(fmt::format("the split of '{}' makes no sense", weight), "");
  splits_[weight] = {
      .split = {.segments = {numbers.begin() + 3, numbers.end()}, .parts = static_cast<int>(numbers[1])},
      .stride = numbers[2]};
  return static_cast<int>(numbers[0]);
}

void Checkpoint::add_shard(int rank, const std::filesystem::path& file) {
  const auto tensors = map_safetensors(file).tensors;
  for (const auto& [name, tensor] : tensors) {
    const std::size_t kind_end = name.find(':');
    const std::string kind = name.substr(0, kind_end);
    Piece piece{.rank = rank, .first = -1, .tensor = tensor};
    const char* end =
        std::from_chars(name.data() + (kind_end + 1), name.data() + name.size(), piece.first).ptr;
    if (!is_kind(kind) || piece.first < 0 || *end != ':') {
      throw UserError(fmt::format("the shard of rank {} holds the unknown array '{}'", rank, name), "");
    }
    const std::string weight = name.substr(end + 1 - name.data());
    if (const auto split = tensors.find(piece_name(kind::kSplit, 0, weight)); split != tensors.end())
      piece.part = read_split(weight, split->second);
    pieces_[{weight, kind}].push_back(std::move(piece));
  }
}

void Checkpoint::verify() const {
  for (std::size_t rank = 0; rank < manifest_.shards.size(); ++rank) {
    if (ShardFile::of(shard_path(path_, rank)) == manifest_.shards[rank]) continue;
    throw DamagedCheckpoint(path_, fmt::format("the checksum of {} is wrong", shard_path("", rank).string()));
  }
}

const std::vector<Checkpoint::Piece>& Checkpoint::pieces_of(const std::string& kind,
                                                            const std::string& weight) const {
  const auto found = pieces_.find({weight, kind});
  if (found == pieces_.end())
    throw DamagedCheckpoint(path_, fmt::format("it lacks the {} of '{}'", kind, weight));
  return found->second;
}

void Checkpoint::check_base(const std::vector<Weight>& weights, const std::vector<int>& indices,
                            const WeightSource& base) const {
  std::vector<std::string> changed;
  for (const int index : indices) {
    const Weight& weight = weights[index];
    if (holds(weight)) continue;
    const at::Tensor saved = at::empty({1}, at::kLong);
    read(kind::kFingerprint, weight.name, 0, saved);
    if (static_cast<std::uint64_t>(saved.item<std::int64_t>()) != fingerprint_of(base, index, weight.type))
      changed.push_back(weight.name);
  }
  if (changed.empty()) return;
  throw UserError(fmt::format("the frozen base has changed since the checkpoint {}, which holds only the "
                              "trained weights\n  {} had other values then",
                              path_.string(), first_few(changed)),
                  "give the model file and the --init-from that the run started with");
}

void Checkpoint::read_value(const Weight& weight, std::int64_t first, const at::Tensor& into,
                            int own_rank) const {
  const std::vector<Piece>& pieces = pieces_of(kind::kValue, weight.name);
  if (pieces.size() == 1 || pieces.back().first > 0 || splits_.contains(weight.name))
    return read(kind::kValue, weight.name, first, into);
  std::vector<at::Tensor> copies;
  for (const Piece& piece : pieces) {
    if (piece.tensor.elements() != weight.type.elements(0))
      throw DamagedCheckpoint(path_, fmt::format("'{}' has the wrong size", weight.name));
    if (piece.rank == own_rank) return piece.tensor.read(first, into);
    copies.push_back(piece.tensor.read(first, into.numel()));
  }
  into.copy_(merge_copies(copies));
}

void Checkpoint::read(const std::string& kind, const std::string& weight, std::int64_t first,
                      const at::Tensor& into) const {
  const auto split = splits_.find(weight);
  if (split == splits_.end()) return read_part(kind, weight, 0, first, into);
  for (std::int64_t done = 0; done < into.numel();) {
    const SplitElements::Run run = split->second.from_whole(first + done);
    const std::int64_t count = std::min(run.count, into.numel() - done);
    read_part(kind, weight, run.part, run.in_part, into.narrow(0, done, count));
    done += count;
  }
}

void Checkpoint::read_part(const std::string& kind, const std::string& weight, int part, std::int64_t first,
                           const at::Tensor& into) const {
  std::int64_t filled = 0;
  for (const Piece& piece : pieces_of(kind, weight)) {
    if (piece.part != part) continue;
    const std::int64_t skipped = first + filled - piece.first;
    const bool converts = c10::isFloatingType(piece.tensor.dtype) && into.is_floating_point();
    if (skipped < 0 || (piece.tensor.dtype != into.scalar_type() && !converts)) break;
    const std::int64_t count = std::min(piece.tensor.elements() - skipped, into.numel() - filled);
    if (count <= 0) continue;
    piece.tensor.read(skipped, into.narrow(0, filled, count));
    filled += count;
  }
  if (filled < into.numel())
    throw DamagedCheckpoint(path_, fmt::format("it lacks a part of the {} of '{}'", kind, weight));
}

}  // namespace baton
