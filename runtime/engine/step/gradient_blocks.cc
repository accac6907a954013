#include "runtime/engine/step/gradient_blocks.h"

#include <ATen/ops/zeros.h>

#include <map>
#include <set>
#include <utility>

#include "runtime/engine/kernels/buffer.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

/// Keeps each gradient on a cache line of its own, whatever its element type.
constexpr std::int64_t kElementsToAlignTo = 32;

/// Numbers the distinct sets of weights that any rank sums, and returns those that each weight is in.
std::vector<std::set<int>> sums_by_weight(const Program& program) {
  std::map<std::vector<int>, int> numbers;
  std::vector<std::set<int>> sums(program.weights.size());
  for (const RankProgram& rank : program.ranks) {
    for (const Action& action : rank.actions) {
      if (action.kind != Action::Kind::all_reduce) continue;
      const auto [entry, is_new] = numbers.emplace(action.weights, static_cast<int>(numbers.size()));
      if (!is_new) continue;
      for (const int weight : action.weights) sums[weight].insert(entry->second);
    }
  }
  return sums;
}

std::int64_t padded_elements(const Weight& weight) {
  return round_up(weight.type.elements(0), kElementsToAlignTo);
}

}  // namespace

GradientBlocks::GradientBlocks(const Program& program, std::span<const int> weights, c10::Device device)
    : gradients_(program.weights.size()), block_of_weight_(program.weights.size(), -1) {
  const std::vector<std::set<int>> sums = sums_by_weight(program);
  std::map<std::pair<DType, std::set<int>>, std::vector<int>> groups;
  for (const int weight : weights)
    groups[{program.weights[weight].master_type(), sums[weight]}].push_back(weight);

  for (const auto& [key, members] : groups) {
    std::int64_t elements = 0;
    for (const int weight : members) elements += padded_elements(program.weights[weight]);
    const at::Tensor block = at::zeros({elements}, at::TensorOptions(to_torch(key.first)).device(device));
    std::int64_t offset = 0;
    for (const int weight : members) {
      const TensorType& type = program.weights[weight].type;
      gradients_[weight] = block.narrow(0, offset, type.elements(0)).view(type.sizes(0));
      block_of_weight_[weight] = static_cast<int>(blocks_.size());
      offset += padded_elements(program.weights[weight]);
    }
    blocks_.push_back(block);
  }
}

std::vector<at::Tensor> GradientBlocks::blocks_of(const Action& all_reduce) const {
  std::set<int> indices;
  for (const int weight : all_reduce.weights) indices.insert(block_of_weight_[weight]);
  std::vector<at::Tensor> blocks;
  for (const int index : indices) {
    if (blocks_[index].numel() > 0) blocks.push_back(blocks_[index]);
  }
  return blocks;
}

}  // namespace baton
