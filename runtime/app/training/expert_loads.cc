#include "runtime/app/training/expert_loads.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "runtime/program/mixtures.h"

namespace baton {

NamedNumbers expert_loads(const Program& program, const std::vector<RankStatistics>& ranks) {
  const std::vector<std::vector<Mixture>> mixtures = mixtures_by_stage(program);
  std::map<std::string, std::vector<double>> layers;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    auto next = ranks[rank].choices.begin();
    for (const Mixture& mixture : mixtures[program.ranks[rank].stage]) {
      std::vector<double>& sums = layers[mixture.module];
      sums.resize(std::max<std::size_t>(sums.size(), mixture.experts));
      std::transform(next, next + mixture.experts, sums.begin(), sums.begin(), std::plus());
      next += mixture.experts;
    }
  }
  NamedNumbers scalars;
  for (const auto& [module, counts] : layers) {
    const double all = std::reduce(counts.begin(), counts.end());
    if (all == 0) continue;
    scalars.emplace_back("expert_imbalance/" + module,
                         std::ranges::max(counts) * static_cast<double>(counts.size()) / all);
    for (std::size_t expert = 0; expert < counts.size(); ++expert)
      scalars.emplace_back(fmt::format("expert_load/{}/{}", module, expert), counts[expert] / all);
  }
  return scalars;
}

}  // namespace baton
