#include "runtime/checkpoint/checkpoint.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>
#include <string_view>

#include "runtime/checkpoint/damaged.h"
#include "runtime/data/safetensors.h"
#include "runtime/data/saved_model.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

// In the order of StateKind.
constexpr std::array<std::string_view, 4> kKindNames = {"value", "first_moment", "second_moment", "counters"};

std::string_view name_of(StateKind kind) { return kKindNames.at(static_cast<std::size_t>(kind)); }

}  // namespace

std::string piece_name(StateKind kind, std::int64_t first, const std::string& weight) {
  return fmt::format("{}:{}:{}", name_of(kind), first, weight);
}

Checkpoint::Checkpoint(const std::filesystem::path& path) : path_(path), manifest_(read_manifest(path)) {
  try {
    for (int rank = 0; rank < std::ssize(manifest_.shares); ++rank) add_share(rank);
  } catch (const UserError& error) {
    throw DamagedCheckpoint(path, error.what());
  }
  for (std::vector<Piece>& pieces : std::views::values(pieces_))
    std::ranges::stable_sort(pieces, {}, &Piece::first);
}

void Checkpoint::add_share(int rank) {
  for (const auto& [name, tensor] : read_safetensors(share_path(path_, rank))) {
    const std::size_t kind_end = name.find(':');
    const auto* kind = std::ranges::find(kKindNames, name.substr(0, kind_end));
    Piece piece{.rank = rank, .first = -1, .elements = tensor.view(-1)};
    const char* end =
        std::from_chars(name.data() + (kind_end + 1), name.data() + name.size(), piece.first).ptr;
    if (kind == kKindNames.end() || piece.first < 0 || *end != ':') {
      throw UserError(fmt::format("the share of rank {} holds the unknown array '{}'", rank, name), "");
    }
    pieces_[{static_cast<StateKind>(kind - kKindNames.begin()), name.substr(end + 1 - name.data())}]
        .push_back(std::move(piece));
  }
}

void Checkpoint::verify() const {
  for (std::size_t rank = 0; rank < manifest_.shares.size(); ++rank) {
    if (ShareFile::of(share_path(path_, rank)) == manifest_.shares[rank]) continue;
    throw DamagedCheckpoint(path_, fmt::format("the checksum of {} is wrong", share_path("", rank).string()));
  }
}

const std::vector<Checkpoint::Piece>& Checkpoint::pieces_of(StateKind kind, const std::string& weight) const {
  const auto found = pieces_.find({kind, weight});
  if (found == pieces_.end())
    throw DamagedCheckpoint(path_, fmt::format("it lacks the {} of '{}'", name_of(kind), weight));
  return found->second;
}

at::Tensor Checkpoint::value(const Weight& weight, int own_rank) const {
  const std::int64_t elements = weight.type.elements(0);
  const at::ScalarType type = to_torch(weight.type.dtype);
  if (elements == 0) return at::empty(weight.type.sizes(0), type);
  std::vector<at::Tensor> copies;
  std::int64_t stored = 0;
  for (const Piece& piece : pieces_of(StateKind::value, weight.name)) {
    stored += piece.elements.numel();
    if (piece.elements.numel() != elements || piece.elements.scalar_type() != type) continue;
    if (piece.rank == own_rank) return piece.elements.clone().view(weight.type.sizes(0));
    copies.push_back(piece.elements);
  }
  if (!copies.empty()) return merge_copies(copies).clone().view(weight.type.sizes(0));
  if (stored != elements) throw DamagedCheckpoint(path_, fmt::format("'{}' has the wrong size", weight.name));
  const at::Tensor whole = at::empty(weight.type.sizes(0), type);
  read(StateKind::value, weight.name, 0, whole.view(-1));
  return whole;
}

void Checkpoint::read(StateKind kind, const std::string& weight, std::int64_t first,
                      const at::Tensor& into) const {
  std::int64_t filled = 0;
  for (const Piece& piece : pieces_of(kind, weight)) {
    const std::int64_t skipped = first + filled - piece.first;
    if (skipped < 0 || piece.elements.scalar_type() != into.scalar_type()) break;
    const std::int64_t count = std::min(piece.elements.numel() - skipped, into.numel() - filled);
    if (count <= 0) continue;
    into.narrow(0, filled, count).copy_(piece.elements.narrow(0, skipped, count));
    filled += count;
  }
  if (filled < into.numel())
    throw DamagedCheckpoint(path_, fmt::format("it lacks a part of the {} of '{}'", name_of(kind), weight));
}

}  // namespace baton
