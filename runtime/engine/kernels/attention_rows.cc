#include "runtime/engine/kernels/attention_rows.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace baton {
namespace {

constexpr std::int32_t kHidden = -1;

void find_positions(const at::Tensor& places, std::int64_t length, std::vector<AttentionRow>& rows,
                    Tokens AttentionRow::* side) {
  const at::Tensor dense = places.defined() ? places.contiguous() : places;
  const std::span all(dense.defined() ? dense.const_data_ptr<std::int64_t>() : nullptr,
                      dense.defined() ? dense.numel() : 0);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    Tokens& tokens = rows[row].*side;
    if (!places.defined()) {
      tokens.batch = row;
      tokens.positions.resize(length);
      std::iota(tokens.positions.begin(), tokens.positions.end(), 0);
      continue;
    }
    auto place = std::ranges::lower_bound(all, row * length);
    tokens.first = place - all.begin();
    for (; place != all.end() && *place < (row + 1) * length; ++place)
      tokens.positions.push_back(static_cast<std::int32_t>(*place - (row * length)));
  }
}

/// `numbers` gives the model's groups small numbers of their own.
void find_groups(const at::Tensor& groups, std::int64_t row, std::map<std::int64_t, std::int32_t>& numbers,
                 Tokens& tokens) {
  tokens.groups.assign(tokens.count(), 0);
  if (!groups.defined()) return;
  const auto given = groups.accessor<std::int64_t, 2>()[row];
  for (std::int64_t token = 0; token < tokens.count(); ++token)
    tokens.groups[token] = numbers.try_emplace(given[tokens.positions[token]], numbers.size()).first->second;
}

}  // namespace

std::vector<AttentionRow> rows_of(const Attention& attention) {
  const auto rows_in = [](const at::Tensor& places, std::int64_t length) {
    return (places[-1].item<std::int64_t>() / length) + 1;
  };
  std::vector<AttentionRow> rows(attention.query_places.defined()
                                     ? std::max(rows_in(attention.query_places, attention.queries),
                                                rows_in(attention.key_places, attention.keys))
                                     : attention.query.size(0));
  find_positions(attention.query_places, attention.queries, rows, &AttentionRow::queries);
  find_positions(attention.key_places, attention.keys, rows, &AttentionRow::keys);
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    auto& [queries, keys, end_of_visible] = rows[row];
    std::map<std::int64_t, std::int32_t> numbers;
    find_groups(attention.query_groups, row, numbers, queries);
    find_groups(attention.key_groups, row, numbers, keys);
    for (std::int64_t key = 0; key < keys.count(); ++key) {
      if (!attention.visible.defined() || attention.visible.accessor<bool, 2>()[row][keys.positions[key]]) {
        end_of_visible = key + 1;
      } else {
        keys.groups[key] = kHidden;
      }
    }
  }
  return rows;
}

}  // namespace baton
