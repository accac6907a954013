#include "runtime/io/weights/stored_weights.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <array>
#include <ranges>

namespace baton {
namespace {

/// Each expert's `matrices` follow one another along their first axis.
struct Joining {
  std::string_view joined;
  std::vector<std::string_view> matrices;
};

const auto kJoinings = std::to_array<Joining>({{"gate_up_proj", {"gate_proj", "up_proj"}},
                                               {"gate_up_proj", {"w1", "w3"}},
                                               {"up_proj", {"up_proj"}},
                                               {"down_proj", {"down_proj"}},
                                               {"down_proj", {"w2"}}});

/// A part of a name in a file, and what stands for it in memory. Later ones apply to the results of earlier
/// ones.
constexpr auto kRespellings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"moe.input_linear.weight", "moe.experts.gate_up_proj"},
    {"moe.output_linear.weight", "moe.experts.down_proj"},
    {"moe.router.layer.weight", "moe.router.weight"},
    {"moe.gate.weight", "moe.router.weight"},
    {".block_sparse_moe.", ".mlp."},
    {".mlp.e_score_correction_bias", ".mlp.gate.e_score_correction_bias"},
    {".mlp.moe_statics.", ".mlp.gate.moe_statics."},
    {"embed_out.weight", "lm_head.weight"},
});

using Weights = std::map<std::string, StoredWeight>;

/// Takes the experts from 0 on, as long as each has all its matrices in the first one's shape.
StoredWeight join(const Weights& tensors, std::string_view layer, const Joining& joining) {
  StoredWeight weight;
  for (std::int64_t expert = 0;; ++expert) {
    for (const std::string_view matrix : joining.matrices) {
      const auto found = tensors.find(fmt::format("{}{}.{}.weight", layer, expert, matrix));
      const bool fits = found != tensors.end() && found->second.sizes.size() == 2 &&
                        (weight.pieces.empty() || found->second.sizes == weight.pieces.front().second.sizes);
      if (fits) {
        weight.pieces.push_back(found->second.pieces.front());
        continue;
      }
      weight.pieces.resize(expert * joining.matrices.size());
      if (expert == 0) return weight;
      const std::vector<std::int64_t>& sides = weight.pieces.front().second.sizes;
      weight.sizes = {expert, std::ssize(joining.matrices) * sides[0], sides[1]};
      return weight;
    }
  }
}

}  // namespace

void StoredWeight::read(std::int64_t first, const at::Tensor& into) const {
  const std::int64_t each = pieces.front().second.elements();
  for (std::int64_t done = 0; done < into.numel();) {
    const std::int64_t start = (first + done) % each;
    const std::int64_t count = std::min(each - start, into.numel() - done);
    pieces.at((first + done) / each).second.read(start, into.narrow(0, done, count));
    done += count;
  }
}

at::Tensor StoredWeight::read(std::int64_t first, std::int64_t count) const {
  const at::Tensor elements = at::empty({count}, dtype());
  read(first, elements);
  return elements;
}

Weights stored_weights(const WeightFiles& files, const NewNames& new_names) {
  constexpr std::string_view kFirstExpert = "experts.0.";
  Weights tensors;
  for (const auto& [name, entry] : files.entries)
    tensors[new_names.contains(name) ? new_names.at(name) : name] = {{{name, entry.tensor}},
                                                                     entry.tensor.sizes};
  Weights weights = tensors;
  for (const std::string& name : std::views::keys(tensors)) {
    const std::size_t place = name.rfind(kFirstExpert);
    if (place == std::string::npos) continue;
    const std::string layer = name.substr(0, place) + "experts.";
    for (const Joining& joining : kJoinings) {
      if (StoredWeight joined = join(tensors, layer, joining); !joined.pieces.empty())
        weights.try_emplace(layer + std::string(joining.joined), std::move(joined));
    }
  }
  for (const auto& [stored, in_memory] : kRespellings) {
    Weights respelt;
    for (const auto& [name, weight] : weights) {
      if (const std::size_t place = name.find(stored); place != std::string::npos)
        respelt.emplace(std::string(name).replace(place, stored.size(), in_memory), weight);
    }
    weights.merge(respelt);
  }
  return weights;
}

}  // namespace baton
