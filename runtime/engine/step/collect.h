#pragma once

#include <cstring>
#include <filesystem>
#include <span>
#include <vector>

#include "runtime/engine/step/rank_loop.h"
#include "runtime/io/report/trace.h"
#include "runtime/io/weights/model_writer.h"

// Every rank calls these, and one gathers the others' parts.

namespace baton {

/// Elements of a weight or of its optimizer's state, under a checkpoint's kind.
struct Piece {
  std::string kind;
  int weight = 0;
  /// As in WeightShard.
  std::int64_t first = 0;
  /// Contiguous.
  at::Tensor elements;
};

/// What a rank has to contribute to the weights that training changes.
std::vector<Piece> value_pieces(RankLoop& loop);

/// Rank 0 calls `open`, and writes the ranks' shards piece by piece. A weight that no rank changes comes from
/// `source`. A buffer that several ranks write is saved as their mean, or as the first one's if it holds
/// integers.
void save_weights(RankLoop& loop, const WeightSource& source, const std::function<ModelWriter()>& open);

/// `root` joins the ranks' pieces, and writes them for `Checkpoint::of_file`. It adds the weights `fixed`
/// from `source`.
void save_pieces(RankLoop& loop, int root, const std::vector<Piece>& own, const std::vector<int>& fixed,
                 const WeightSource& source, const std::filesystem::path& path);

/// Rank 0's text, on every rank.
std::string broadcast(RankLoop& loop, const std::string& text);

void save_trace(RankLoop& loop, const std::vector<Span>& spans, const std::filesystem::path& path);

/// Each rank's bytes, on rank 0.
std::vector<std::vector<char>> collect_bytes(RankLoop& loop, std::span<const char> own);

/// Each rank's plain record, on rank 0.
template <typename Record>
std::vector<Record> collect_records(RankLoop& loop, const Record& own) {
  std::vector<Record> records;
  for (const std::vector<char>& bytes :
       collect_bytes(loop, {reinterpret_cast<const char*>(&own), sizeof(own)})) {
    std::memcpy(&records.emplace_back(), bytes.data(), sizeof(own));
  }
  return records;
}

}  // namespace baton
