#include "runtime/train/collect.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "runtime/data/saved_model.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

at::Tensor received(RankLoop& loop, int rank, std::int64_t elements, at::ScalarType type) {
  at::Tensor tensor = at::empty({elements}, at::TensorOptions(type).device(loop.device()));
  if (elements > 0) loop.transport().wait(loop.transport().receive(rank, tensor));
  return tensor.cpu();
}

/// Each rank's list of plain records, on rank 0.
template <typename Record>
std::vector<std::vector<Record>> collect_lists(RankLoop& loop, const std::vector<Record>& own) {
  Transport& transport = loop.transport();
  if (transport.rank() != 0) {
    const at::Tensor bytes = at::empty({std::ssize(own) * std::int64_t{sizeof(Record)}}, at::kByte);
    std::ranges::copy(own, static_cast<Record*>(bytes.mutable_data_ptr()));
    transport.send(0, at::scalar_tensor(bytes.numel(), at::kLong).view(1).to(loop.device()));
    if (!own.empty()) transport.send(0, bytes.to(loop.device()));
    transport.wait_all();
    return {};
  }
  std::vector<std::vector<Record>> lists = {own};
  for (int rank = 1; rank < transport.ranks(); ++rank) {
    const at::Tensor bytes =
        received(loop, rank, received(loop, rank, 1, at::kLong).item<std::int64_t>(), at::kByte);
    const auto* first = static_cast<const Record*>(bytes.const_data_ptr());
    lists.emplace_back(first, first + (bytes.nbytes() / sizeof(Record)));
  }
  return lists;
}

/// Elements of a weight that one rank contributes to the saved value.
struct Extent {
  std::int64_t rank;
  std::int64_t weight;
  std::int64_t first;
  std::int64_t count;
};

}  // namespace

void save_weights(RankLoop& loop, const WeightSource& source, const std::filesystem::path& path) {
  Transport& transport = loop.transport();
  const std::vector<Weight>& weights = loop.program().weights;
  std::map<std::pair<std::int64_t, std::int64_t>, at::Tensor> own;
  for (const Share& share : loop.keeper().shares()) {
    if (share.primary) own[{share.weight, share.first}] = share.value;
  }
  for (const int buffer : loop.written_buffers())
    own[{buffer, 0}] = loop.keeper().store().values[buffer].contiguous().view(-1);

  std::vector<Extent> own_extents;
  for (const int weight : saving_order(weights)) {
    for (auto part = own.lower_bound({weight, 0}); part != own.end() && part->first.first == weight; ++part) {
      if (part->second.numel() > 0)
        own_extents.push_back({transport.rank(), weight, part->first.second, part->second.numel()});
    }
  }
  const std::vector<std::vector<Extent>> lists = collect_lists(loop, own_extents);
  if (transport.rank() != 0) {
    for (const Extent& extent : own_extents) transport.send(0, own.at({extent.weight, extent.first}));
    transport.wait_all();
    return;
  }

  std::vector<std::vector<Extent>> extents(weights.size());
  for (const Extent& extent : std::views::join(lists)) extents[extent.weight].push_back(extent);
  save_model(path, weights, [&](int weight) {
    if (extents[weight].empty()) return source(weight);
    const TensorType& type = weights[weight].type;
    const at::Tensor whole = at::empty({type.elements(0)}, to_torch(type.dtype));
    std::vector<at::Tensor> copies;
    for (const Extent& extent : extents[weight]) {
      const at::Tensor part =
          extent.rank == 0 ? own.at({weight, extent.first}).cpu()
                           : received(loop, static_cast<int>(extent.rank), extent.count, whole.scalar_type());
      if (extent.count == whole.numel()) {
        copies.push_back(part);
      } else {
        whole.narrow(0, extent.first, extent.count).copy_(part);
      }
    }
    return copies.empty() ? whole : merge_copies(copies);
  });
}

void save_trace(RankLoop& loop, const std::vector<Span>& spans, const std::filesystem::path& path) {
  const std::vector<std::vector<Span>> all = collect_lists(loop, spans);
  if (loop.transport().rank() == 0) write_trace(path, loop.program(), all);
}

std::vector<std::vector<char>> collect_bytes(RankLoop& loop, std::span<const char> own) {
  return collect_lists(loop, std::vector(own.begin(), own.end()));
}

}  // namespace baton
