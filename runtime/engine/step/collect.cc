#include "runtime/engine/step/collect.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>

#include <algorithm>
#include <map>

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
struct Stretch {
  std::int64_t weight;
  std::int64_t first;
  std::int64_t count;
};

}  // namespace

void save_weights(RankLoop& loop, const WeightSource& source, const std::function<ModelWriter()>& open) {
  Transport& transport = loop.transport();
  std::vector<Stretch> own_stretches;
  std::vector<at::Tensor> own;
  const auto contribute = [&](int weight, std::int64_t first, const at::Tensor& elements) {
    for_each_piece(elements.numel(), [&](std::int64_t done, std::int64_t count) {
      own_stretches.push_back({weight, first + done, count});
      own.push_back(elements.narrow(0, done, count));
    });
  };
  for (const WeightShard& shard : loop.keeper().shards()) {
    if (shard.primary) contribute(shard.weight, shard.first, shard.value);
  }
  for (const int buffer : loop.saved_buffers())
    contribute(buffer, 0, loop.keeper().store().values[buffer].contiguous().view(-1));
  const std::vector<std::vector<Stretch>> lists = collect_lists(loop, own_stretches);
  if (transport.rank() != 0) {
    for (const at::Tensor& piece : own) transport.send(0, piece);
    transport.wait_all();
    return;
  }

  ModelWriter writer = open();
  std::map<std::pair<int, std::int64_t>, std::vector<at::Tensor>> buffers;
  for (int rank = 0; rank < transport.ranks(); ++rank) {
    for (std::size_t index = 0; index < lists[rank].size(); ++index) {
      const Stretch& stretch = lists[rank][index];
      const int weight = static_cast<int>(stretch.weight);
      const Weight& declared = loop.program().weights[weight];
      const at::Tensor piece = rank == 0
                                   ? own[index].cpu()
                                   : received(loop, rank, stretch.count, to_torch(declared.master_type()));
      if (declared.role == WeightRole::buffer) {
        buffers[{weight, stretch.first}].push_back(piece);
      } else {
        for_each_run(declared, loop.program().ranks[rank].tensor_rank, stretch.first, piece,
                     std::bind_front(&ModelWriter::put, &writer, weight));
      }
    }
  }
  for (const auto& [place, copies] : buffers) writer.put(place.first, place.second, merge_copies(copies));
  writer.finish(source);
}

void save_trace(RankLoop& loop, const std::vector<Span>& spans, const std::filesystem::path& path) {
  const std::vector<std::vector<Span>> all = collect_lists(loop, spans);
  if (loop.transport().rank() == 0) write_trace(path, loop.program(), all);
}

std::vector<std::vector<char>> collect_bytes(RankLoop& loop, std::span<const char> own) {
  return collect_lists(loop, std::vector(own.begin(), own.end()));
}

}  // namespace baton
