#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace baton {

struct MeshPicture {
  /// Each stage and replica, in the order of their numbers.
  std::vector<std::pair<int, int>> places;
  int tensor_parallel = 1;
  int expert_parallel = 1;
  std::optional<int> devices_per_node;
};

/// A legend, and a box for each node with a square for each of its ranks.
std::string mesh_drawing(const MeshPicture& mesh);

}  // namespace baton
