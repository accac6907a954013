#include "runtime/engine/gpu/flash_layout.h"

#include <algorithm>
#include <map>
#include <span>

#include "runtime/engine/gpu/emulation.h"
#include "runtime/engine/gpu/transfers.h"
#include "runtime/engine/kernels/attention_rows.h"

namespace baton {
namespace {

using Indices = std::vector<std::int64_t>;

/// A query, with the keys that it sees among those of its group.
struct Reach {
  std::int64_t token = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct Group {
  Indices keys;
  Indices key_positions;
  std::vector<Reach> queries;
};

struct Sequence {
  std::span<const Reach> queries;
  const Indices* keys = nullptr;

  std::int64_t key_count() const { return queries.back().end - queries.front().begin; }
};

std::vector<Group> groups_of(const Attention& attention) {
  std::vector<Group> all;
  for (const auto& [queries, keys, end_of_visible] : rows_of(attention)) {
    std::map<std::int32_t, Group> groups;
    for (std::int64_t key = 0; key < keys.count(); ++key) {
      Group& group = groups[keys.groups[key]];
      group.keys.push_back((keys.batch * attention.keys) + keys.first + key);
      group.key_positions.push_back(keys.positions[key]);
    }
    for (std::int64_t query = 0; query < queries.count(); ++query) {
      Group& group = groups[queries.groups[query]];
      const Indices& positions = group.key_positions;
      const Reach reach{(queries.batch * attention.queries) + queries.first + query,
                        std::ranges::lower_bound(positions, queries.positions[query] - attention.behind) -
                            positions.begin(),
                        std::ranges::upper_bound(positions, queries.positions[query] + attention.ahead) -
                            positions.begin()};
      if (reach.begin < reach.end) group.queries.push_back(reach);
    }
    std::ranges::move(std::views::values(groups), std::back_inserter(all));
  }
  return all;
}

/// Whether the band gives each query its keys, once the last query is laid at the last key.
bool follows_band(std::span<const Reach> queries, const Attention& attention) {
  const std::int64_t begin = queries.front().begin;
  const std::int64_t end = queries.back().end;
  std::int64_t diagonal = end - std::ssize(queries);
  return std::ranges::all_of(queries, [&](const Reach& reach) {
    const std::int64_t place = diagonal++;
    return reach.begin == std::max(begin, place - attention.behind) &&
           reach.end == std::min(end, place + attention.ahead + 1);
  });
}

/// The first queries, for as long as each `goes_on` from the one before.
std::span<const Reach> first_run(std::span<const Reach> queries, const auto& goes_on) {
  const auto last = std::ranges::adjacent_find(queries, std::not_fn(goes_on));
  return last == queries.end() ? queries : queries.first(last - queries.begin() + 1);
}

/// What does not follow the band, such as the queries of the padding, is cut into runs that see the same
/// keys.
void cut(const Group& group, const Attention& attention, std::vector<Sequence>& banded,
         std::vector<Sequence>& whole) {
  const auto moves_on = [&](const Reach& one, const Reach& next) {
    return next.end == one.end + 1 || (next.end == one.end && attention.ahead > 0);
  };
  const auto sees_alike = [](const Reach& one, const Reach& next) {
    return one.begin == next.begin && one.end == next.end;
  };
  for (std::span<const Reach> rest = group.queries; !rest.empty();) {
    std::span<const Reach> run = first_run(rest, moves_on);
    const std::span<const Reach> alike = first_run(rest, sees_alike);
    const bool has_band = run.size() >= alike.size() && follows_band(run, attention);
    if (run.size() < alike.size()) run = alike;
    rest = rest.subspan(run.size());
    if (has_band) banded.push_back({run, &group.keys});
    for (; !has_band && !run.empty(); run = run.subspan(whole.back().queries.size()))
      whole.push_back({first_run(run, sees_alike), &group.keys});
  }
}

at::Tensor unless_all(const Indices& tokens, const at::Tensor& operand) {
  const bool are_all =
      std::ranges::equal(tokens, std::views::iota(std::int64_t{0}, operand.size(0) * operand.size(2)));
  return are_all ? at::Tensor() : upload(at::tensor(tokens), operand.device());
}

void add_parts(std::span<const Sequence> sequences, const FlashCall& band, const Attention& attention,
               FlashLayout& layout) {
  // Sequences may share keys, of which a part has copies. And a launch has a grid of at most this many
  // sequences.
  const std::int64_t most_keys = 2 * attention.key.size(0) * attention.key.size(2);
  constexpr std::size_t kMostSequences = 65535;
  while (!sequences.empty()) {
    Indices queries;
    Indices keys;
    std::vector<std::int32_t> query_starts = {0};
    std::vector<std::int32_t> key_starts = {0};
    FlashCall call = band;
    // With single queries, the kernel would lay its results out otherwise.
    call.longest = 2;
    for (; !sequences.empty() && std::ssize(keys) + sequences[0].key_count() <= most_keys &&
           key_starts.size() <= kMostSequences;
         sequences = sequences.subspan(1)) {
      const Sequence& next = sequences[0];
      for (const Reach& reach : next.queries) queries.push_back(reach.token);
      keys.insert(keys.end(), next.keys->begin() + next.queries.front().begin,
                  next.keys->begin() + next.queries.back().end);
      query_starts.push_back(static_cast<std::int32_t>(queries.size()));
      key_starts.push_back(static_cast<std::int32_t>(keys.size()));
      call.longest = std::max({call.longest, std::ssize(next.queries), next.key_count()});
    }
    call.query_starts = upload(at::tensor(query_starts), attention.query.device());
    call.key_starts = upload(at::tensor(key_starts), attention.query.device());
    const at::Tensor key_tokens = unless_all(keys, attention.key);
    std::ranges::sort(keys);
    layout.push_back({call, unless_all(queries, attention.query), key_tokens,
                      std::ranges::adjacent_find(keys) != keys.end()});
  }
}

}  // namespace

FlashLayout dense_flash_layout(const Attention& attention) {
  const auto reach = [](std::int64_t keys) { return keys >= kNoBound ? -1 : keys; };
  return {{.call = {.longest = std::max(attention.queries, attention.keys),
                    .behind = reach(attention.behind),
                    .ahead = reach(attention.ahead)}}};
}

FlashLayout flash_layout(const Attention& attention) {
  const OnHost on_host;
  const std::vector<Group> groups = groups_of(attention);
  std::vector<Sequence> banded;
  std::vector<Sequence> whole;
  for (const Group& group : groups) cut(group, attention, banded, whole);

  FlashLayout layout;
  const FlashLayout dense = dense_flash_layout(attention);
  add_parts(banded, dense[0].call, attention, layout);
  add_parts(whole, {}, attention, layout);
  const bool hides_nothing = !attention.query_places.defined() && attention.queries == attention.keys &&
                             whole.empty() && std::ssize(banded) == attention.query.size(0) &&
                             !layout[0].queries.defined() && !layout[0].keys.defined();
  return hides_nothing ? dense : layout;
}

}  // namespace baton
