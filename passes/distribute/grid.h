#pragma once

#include <algorithm>
#include <utility>
#include <vector>

namespace baton {

struct Grid {
  /// The copies of each stage. For `distribute`, one number stands for all.
  std::vector<int> replicas = {1};
  /// Whether the copies of one stage get consecutive numbers. Else those of one pipeline do.
  bool replicas_adjacent = false;

  /// Each stage and replica, in the order of their numbers.
  std::vector<std::pair<int, int>> places() const {
    std::vector<std::pair<int, int>> all;
    for (int stage = 0; stage < std::ssize(replicas); ++stage) {
      for (int replica = 0; replica < replicas[stage]; ++replica) all.emplace_back(stage, replica);
    }
    if (!replicas_adjacent) std::ranges::stable_sort(all, {}, &std::pair<int, int>::second);
    return all;
  }
};

}  // namespace baton
