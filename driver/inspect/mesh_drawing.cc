#include "driver/inspect/mesh_drawing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "driver/inspect/markup.h"

namespace baton {
namespace {

constexpr int kCell = 26;
constexpr int kMargin = 6;
constexpr int kCaption = 18;
constexpr int kMostColumns = 8;
/// More would make a page that no browser opens at ease.
constexpr int kMostDrawn = 4096;
constexpr std::array kColours = {"forward", "backward", "weight"};

std::string rank_square(const MeshPicture& mesh, int rank, int x, int y) {
  const auto [stage, replica] = mesh.places[rank / mesh.tensor_parallel];
  const int tensor_rank = rank % mesh.tensor_parallel;
  const std::string title = fmt::format(
      "rank {}: stage {}, replica {}{}{}", rank, stage, replica,
      mesh.tensor_parallel > 1 ? fmt::format(", tensor rank {}", tensor_rank) : "",
      mesh.expert_parallel > 1 ? fmt::format(", expert group {}", replica / mesh.expert_parallel) : "");
  // The ranks of a replica touch, and those that share their experts are equally pale.
  return fmt::format(
             "<rect class=\"rank {}\" x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\" "
             "opacity=\"{}\"><title>{}</title></rect>\n",
             kColours.at(stage % kColours.size()), x, y,
             kCell - (tensor_rank + 1 == mesh.tensor_parallel ? 3 : 0), kCell - 3,
             replica / mesh.expert_parallel % 2 == 0 ? 1 : 0.7, title) +
         (tensor_rank == 0 ? text_at(x + ((kCell - 3) / 2.0), y + ((kCell - 3) / 2.0), std::to_string(stage),
                                     "label middle")
                           : "");
}

}  // namespace

std::string mesh_drawing(const MeshPicture& mesh) {
  const int ranks = static_cast<int>(mesh.places.size()) * mesh.tensor_parallel;
  const int drawn = std::min(ranks, kMostDrawn);
  const int per_node = std::min(drawn, mesh.devices_per_node.value_or(drawn));
  const int columns = std::min(per_node, kMostColumns);
  const int width = (std::max(2, columns) * kCell) + (3 * kMargin);
  const int height = ((per_node + columns - 1) / columns * kCell) + kCaption + (2 * kMargin);
  const int across = static_cast<int>(kWidth) / width;
  std::string shapes;
  int bottom = 0;
  for (int rank = 0; rank < drawn; ++rank) {
    const int node = rank / per_node;
    const int place = rank % per_node;
    const int left = node % across * width;
    const int top = node / across * height;
    if (place == 0) {
      shapes += fmt::format("<rect class=\"node stage\" x=\"{}\" y=\"{}\" width=\"{}\" height=\"{}\"/>\n",
                            left, top, width - kMargin, height - kMargin) +
                text_at(left + kMargin, top + (kCaption / 2.0) + 1, fmt::format("node {}", node), "faint");
    }
    shapes += rank_square(mesh, rank, left + kMargin + (place % columns * kCell),
                          top + kCaption + (place / columns * kCell));
    bottom = top + height;
  }
  return fmt::format(
      "<p>Each block is a replica with the number of its stage{}{}. Point at a rank for its place.{}</p>\n{}",
      mesh.tensor_parallel > 1 ? fmt::format(", {} ranks wide", mesh.tensor_parallel) : "",
      mesh.expert_parallel > 1 ? ". Neighbours of one shade share the experts" : "",
      drawn < ranks ? fmt::format(" These are the first {} of {} ranks.", drawn, ranks) : "",
      svg(bottom, "The ranks on their nodes", shapes));
}

}  // namespace baton
