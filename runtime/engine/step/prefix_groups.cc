#include "runtime/engine/step/prefix_groups.h"

#include <algorithm>
#include <numeric>
#include <queue>

namespace baton {
namespace {

using std::int64_t;

/// The sequences as the leaves of their prefix tree, from left to right.
struct Leaves {
  explicit Leaves(const LiveSet& set) : order(set.first_copies.size(0)) {
    const at::Tensor copies = set.first_copies.contiguous();
    const at::Tensor counts = set.marks.cumsum(1);
    const int64_t length = copies.size(1);
    const auto row = [length](const at::Tensor& matrix, int64_t number) {
      return std::span(matrix.const_data_ptr<int64_t>() + (number * length), length);
    };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::ranges::lexicographical_compare,
                             [&](int64_t each) { return row(copies, each); });
    for (std::size_t place = 0; place < order.size(); ++place) {
      const std::span own = row(copies, order[place]);
      const int64_t common =
          place == 0 ? 0 : std::ranges::mismatch(own, row(copies, order[place - 1])).in1 - own.begin();
      tokens.push_back(row(counts, order[place]).back());
      shared.push_back(common == 0 ? 0 : row(counts, order[place])[common - 1]);
    }
  }

  std::vector<int64_t> order;
  /// By the place in that order: the live tokens, and how many of them the sequence before has too.
  std::vector<int64_t> tokens;
  std::vector<int64_t> shared;
};

/// A run of leaves.
struct Group {
  int64_t tokens = 0;
  int64_t first = 0;
  int64_t end = 0;

  auto operator<=>(const Group&) const = default;
};

class Groups {
 public:
  explicit Groups(const Leaves& leaves) : leaves_(leaves) {}

  void add(int64_t first, int64_t end) {
    Group group{leaves_.tokens[first], first, end};
    for (int64_t place = first + 1; place < end; ++place)
      group.tokens += leaves_.tokens[place] - leaves_.shared[place];
    queue_.push(group);
  }

  /// Wherever it shares about the least. Then groups that have only a system prompt in common are dealt
  /// freely.
  void add_parts_of(const Group& group) {
    constexpr int64_t kChanceTokens = 4;
    const auto links = std::span(leaves_.shared).first(group.end).subspan(group.first + 1);
    const int64_t weak = std::ranges::min(links) + kChanceTokens;
    int64_t first = group.first;
    for (int64_t place = first + 1; place <= group.end; ++place) {
      if (place == group.end || leaves_.shared[place] <= weak) add(std::exchange(first, place), place);
    }
  }

  int64_t count() const { return std::ssize(queue_); }
  Group take_largest() {
    const Group largest = queue_.top();
    queue_.pop();
    return largest;
  }

 private:
  const Leaves& leaves_;
  std::priority_queue<Group> queue_;
};

}  // namespace

std::vector<std::vector<int64_t>> assign_by_prefix(const LiveSet& set, int parts, int64_t most) {
  const Leaves leaves(set);
  Groups groups(leaves);
  groups.add(0, std::ssize(leaves.order));
  std::vector<std::vector<int64_t>> hands(parts);
  std::vector<int64_t> tokens(parts);
  int64_t left = std::ssize(leaves.order);
  while (groups.count() > 0) {
    const Group group = groups.take_largest();
    const int64_t size = group.end - group.first;
    const int64_t empty = std::ranges::count_if(hands, &std::vector<int64_t>::empty);
    int best = -1;
    for (int part = 0; part < parts; ++part) {
      const bool leaves_enough = left - size >= empty - (hands[part].empty() ? 1 : 0);
      if (leaves_enough && std::ssize(hands[part]) + size <= most &&
          (best < 0 || tokens[part] < tokens[best]))
        best = part;
    }
    if (best < 0) {
      groups.add_parts_of(group);
      continue;
    }
    hands[best].insert(hands[best].end(), leaves.order.begin() + group.first,
                       leaves.order.begin() + group.end);
    tokens[best] += group.tokens;
    left -= size;
  }
  for (std::vector<int64_t>& hand : hands) std::ranges::sort(hand);
  return hands;
}

}  // namespace baton
