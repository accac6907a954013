#include "runtime/engine/step/collect.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "runtime/io/checkpoint/checkpoint.h"
#include "runtime/program/torch_types.h"

namespace baton {
namespace {

at::Tensor received(RankLoop& loop, int rank, std::int64_t elements, at::ScalarType type) {
  at::Tensor tensor = at::empty({elements}, at::TensorOptions(type).device(loop.device()));
  if (elements > 0) loop.transport().wait(loop.transport().receive(rank, tensor));
  return tensor.cpu();
}

/// Each rank's list of plain records, on `root`.
template <typename Record>
std::vector<std::vector<Record>> collect_lists(RankLoop& loop, const std::vector<Record>& own, int root = 0) {
  Transport& transport = loop.transport();
  if (transport.rank() != root) {
    const at::Tensor bytes = at::empty({std::ssize(own) * std::int64_t{sizeof(Record)}}, at::kByte);
    std::ranges::copy(own, static_cast<Record*>(bytes.mutable_data_ptr()));
    transport.send(root, at::scalar_tensor(bytes.numel(), at::kLong).view(1).to(loop.device()));
    if (!own.empty()) transport.send(root, bytes.to(loop.device()));
    transport.wait_all();
    return {};
  }
  std::vector<std::vector<Record>> lists(transport.ranks());
  lists[root] = own;
  for (int rank = 0; rank < transport.ranks(); ++rank) {
    if (rank == root) continue;
    const at::Tensor bytes =
        received(loop, rank, received(loop, rank, 1, at::kLong).item<std::int64_t>(), at::kByte);
    const auto* first = static_cast<const Record*>(bytes.const_data_ptr());
    lists[rank].assign(first, first + (bytes.nbytes() / sizeof(Record)));
  }
  return lists;
}

/// A Piece without its elements.
struct Header {
  std::string kind;
  int weight = 0;
  std::int64_t first = 0;
  c10::ScalarType dtype = at::kFloat;
  std::vector<std::int64_t> sizes;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Header, kind, weight, first, dtype, sizes)

/// By rank, on `root`.
std::vector<std::vector<Header>> collect_headers(RankLoop& loop, int root, const std::vector<Piece>& own) {
  nlohmann::json headers = nlohmann::json::array();
  for (const auto& [kind, weight, first, elements] : own)
    headers.push_back(Header{kind, weight, first, elements.scalar_type(), elements.sizes().vec()});
  std::vector<std::vector<Header>> all;
  for (const auto& bytes : collect_lists(loop, nlohmann::json::to_cbor(headers), root))
    all.push_back(nlohmann::json::from_cbor(bytes));
  return all;
}

void send_pieces(RankLoop& loop, int root, const std::vector<Piece>& own) {
  for (const Piece& piece : own) {
    const at::Tensor flat = piece.elements.view(-1).to(loop.device());
    for_each_piece(flat.numel(), [&](std::int64_t done, std::int64_t count) {
      loop.transport().send(root, flat.narrow(0, done, count));
    });
  }
  loop.transport().wait_all();
}

using Put = std::function<void(const Header&, std::int64_t first, const at::Tensor& elements)>;

/// Gives `put` each element once, with its place in the whole array.
void receive_pieces(RankLoop& loop, const std::vector<std::vector<Header>>& headers,
                    const std::vector<Piece>& own, const Put& put) {
  std::map<std::pair<int, std::int64_t>, std::pair<Header, std::vector<at::Tensor>>> buffers;
  std::set<std::pair<int, std::string>> whole;
  for (int rank = 0; rank < std::ssize(headers); ++rank) {
    for (std::size_t index = 0; index < headers[rank].size(); ++index) {
      const Header& header = headers[rank][index];
      const Weight& declared = loop.program().weights[header.weight];
      const bool is_new = kind::is_whole(header.kind) && whole.emplace(header.weight, header.kind).second;
      for_each_piece(c10::multiply_integers(header.sizes), [&](std::int64_t done, std::int64_t count) {
        const at::Tensor elements = rank == loop.transport().rank()
                                        ? own[index].elements.view(-1).narrow(0, done, count).cpu()
                                        : received(loop, rank, count, header.dtype);
        if (kind::is_whole(header.kind)) {
          if (is_new) put(header, done, elements);
        } else if (declared.role == WeightRole::buffer) {
          auto& [of_buffer, copies] = buffers[{header.weight, done}];
          of_buffer = header;
          copies.push_back(elements);
        } else {
          for_each_run(declared, loop.program().ranks[rank].tensor_rank, header.first + done, elements,
                       std::bind_front(std::cref(put), std::cref(header)));
        }
      });
    }
  }
  for (const auto& [place, buffer] : buffers) put(buffer.first, place.second, merge_copies(buffer.second));
}

}  // namespace

std::vector<Piece> value_pieces(RankLoop& loop) {
  std::vector<Piece> pieces;
  for (const WeightShard& shard : loop.keeper().shards()) {
    if (shard.primary) pieces.push_back({kind::kValue, shard.weight, shard.first, shard.value});
  }
  for (const int buffer : loop.saved_buffers())
    pieces.push_back({kind::kValue, buffer, 0, loop.keeper().store().values[buffer].contiguous()});
  return pieces;
}

void save_weights(RankLoop& loop, const WeightSource& source, const std::function<ModelWriter()>& open) {
  const std::vector<Piece> own = value_pieces(loop);
  const std::vector<std::vector<Header>> headers = collect_headers(loop, 0, own);
  if (loop.transport().rank() != 0) return send_pieces(loop, 0, own);
  ModelWriter writer = open();
  receive_pieces(loop, headers, own,
                 [&](const Header& header, std::int64_t first, const at::Tensor& elements) {
                   writer.put(header.weight, first, elements);
                 });
  writer.finish(source);
}

void save_pieces(RankLoop& loop, int root, const std::vector<Piece>& own, const std::vector<int>& fixed,
                 const WeightSource& source, const std::filesystem::path& path) {
  const std::vector<std::vector<Header>> headers = collect_headers(loop, root, own);
  if (loop.transport().rank() != root) return send_pieces(loop, root, own);
  const std::vector<Weight>& weights = loop.program().weights;
  const auto name_of = [&](const std::string& kind, int weight) {
    return piece_name(kind, 0, weights[weight].name);
  };
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(fixed.size());
  for (const int weight : fixed) {
    const TensorType type = weights[weight].whole_type();
    entries.push_back({name_of(kind::kValue, weight), to_torch(type.dtype), type.sizes(0)});
  }
  std::set<std::string> names;
  for (const Header& header : std::views::join(headers)) {
    const std::string name = name_of(header.kind, header.weight);
    if (!names.insert(name).second) continue;
    entries.push_back(
        {name, header.dtype,
         kind::is_whole(header.kind) ? header.sizes : weights[header.weight].whole_type().sizes(0)});
  }
  SafetensorsWriter file(path, entries);
  receive_pieces(loop, headers, own,
                 [&](const Header& header, std::int64_t first, const at::Tensor& elements) {
                   file.put(name_of(header.kind, header.weight), first, elements);
                 });
  for (std::size_t index = 0; index < fixed.size(); ++index) {
    stream_weight(source, fixed[index], c10::multiply_integers(entries[index].sizes), entries[index].dtype,
                  std::bind_front(&SafetensorsWriter::put, &file, entries[index].name));
  }
  file.commit(/*syncs=*/false);
}

std::string broadcast(RankLoop& loop, const std::string& text) {
  Transport& transport = loop.transport();
  if (transport.rank() != 0) {
    const at::Tensor bytes =
        received(loop, 0, received(loop, 0, 1, at::kLong).item<std::int64_t>(), at::kByte);
    return {static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes()};
  }
  const at::Tensor bytes = at::tensor(std::vector<std::uint8_t>(text.begin(), text.end())).to(loop.device());
  for (int rank = 1; rank < transport.ranks(); ++rank) {
    transport.send(rank, at::scalar_tensor(bytes.numel(), at::kLong).view(1).to(loop.device()));
    if (!text.empty()) transport.send(rank, bytes);
  }
  transport.wait_all();
  return text;
}

void save_trace(RankLoop& loop, const std::vector<Span>& spans, const std::filesystem::path& path) {
  const std::vector<std::vector<Span>> all = collect_lists(loop, spans);
  if (loop.transport().rank() == 0) write_trace(path, loop.program(), all);
}

std::vector<std::vector<char>> collect_bytes(RankLoop& loop, std::span<const char> own) {
  return collect_lists(loop, std::vector(own.begin(), own.end()));
}

}  // namespace baton
