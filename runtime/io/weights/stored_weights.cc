#include "runtime/io/weights/stored_weights.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <array>
#include <ranges>

#include "runtime/io/weights/quantized_formats.h"
#include "runtime/program/torch_types.h"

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
      const bool fits =
          found != tensors.end() && found->second.sizes.size() == 2 &&
          (weight.pieces.empty() || (found->second.sizes == weight.pieces.front().second.sizes &&
                                     found->second.quantization() == weight.quantization()));
      if (fits) {
        weight.pieces.push_back(found->second.pieces.front());
        std::ranges::copy(found->second.quantized, std::back_inserter(weight.quantized));
        continue;
      }
      weight.pieces.resize(expert * joining.matrices.size());
      weight.quantized.resize(std::min(weight.quantized.size(), weight.pieces.size()));
      if (expert == 0) return weight;
      const std::vector<std::int64_t>& sides = weight.pieces.front().second.sizes;
      weight.sizes = {expert, std::ssize(joining.matrices) * sides[0], sides[1]};
      return weight;
    }
  }
}

/// Before any is joined.
Weights single_tensors(const WeightFiles& files, const NewNames& new_names) {
  Weights tensors;
  for (const auto& [name, entry] : files.entries)
    tensors[name] = {{{name, entry.tensor}}, entry.tensor.sizes};
  for (const auto& [name, tensor] : quantized_tensors(files)) {
    for (const std::string& part : tensor->names) tensors.erase(part);
    const MappedTensor outline{.dtype = to_torch(tensor->quantization.decoded), .sizes = tensor->sizes};
    tensors[name] = {{{name, outline}}, tensor->sizes, {tensor}};
  }
  Weights renamed;
  for (auto& [name, tensor] : tensors)
    renamed[new_names.contains(name) ? new_names.at(name) : name] = std::move(tensor);
  return renamed;
}

}  // namespace

void StoredWeight::read(std::int64_t first, const at::Tensor& into) const {
  for_each_part(pieces.front().second.elements(), first, into,
                [&](std::int64_t piece, std::int64_t start, const at::Tensor& part) {
                  quantized.empty() ? pieces.at(piece).second.read(start, part)
                                    : quantized.at(piece)->read(start, part);
                });
}

void StoredWeight::read_packed(const Quantization& held, std::int64_t first, const at::Tensor& into) const {
  for_each_part(pieces.front().second.elements() / held.group * held.group_bytes(), first, into,
                [&](std::int64_t piece, std::int64_t start, const at::Tensor& part) {
                  pack(held, std::bind_front(&QuantizedTensor::groups, quantized.at(piece), held.group),
                       start, part);
                });
}

at::Tensor StoredWeight::read(std::int64_t first, std::int64_t count) const {
  const at::Tensor elements = at::empty({count}, dtype());
  read(first, elements);
  return elements;
}

Weights stored_weights(const WeightFiles& files, const NewNames& new_names) {
  constexpr std::string_view kFirstExpert = "experts.0.";
  const Weights tensors = single_tensors(files, new_names);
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
