#include "passes/layout/budget.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "passes/layout/amounts.h"
#include "runtime/base/error/user_error.h"

namespace baton {

void refuse_budget(const Layout& least, const LayoutRequest& request, std::optional<int> enough_devices) {
  const StageMemory& fullest = least.fullest_stage();
  std::string problem =
      fmt::format("no plan fits --memory {}: the least that would do is {}, for stage {}",
                  bytes_text(*request.memory), bytes_text(fullest.total()), &fullest - least.memory.data());
  for (const auto& [name, bytes] : {std::pair("weights", fullest.weights),
                                    {"gradients", fullest.gradients},
                                    {"optimizer state", fullest.optimizer},
                                    {"activations", fullest.activations},
                                    {"messages", fullest.messages},
                                    {"the batch", fullest.batch}}) {
    if (bytes > 0) problem += fmt::format("\n  {:16}{:>10}", name, bytes_text(bytes));
  }
  std::string enough = bytes_text(fullest.total());
  std::erase(enough, ' ');
  std::vector<std::string> remedies = {"--memory " + enough};
  if (enough_devices) {
    problem += fmt::format("\n  with that memory the model needs {} devices", *enough_devices);
    remedies.push_back(fmt::format("--devices {}", *enough_devices));
  } else if (request.devices) {
    problem += "\n  Baton found no number of devices that would do";
  } else {
    remedies.emplace_back("more --stages");
  }
  if (request.recompute == Recompute::none) remedies.emplace_back("--recompute auto");
  if (least.arrangement.whole_statistics) remedies.emplace_back("--batch-norm microbatch");
  remedies.emplace_back(request.microbatches && !least.arrangement.whole_statistics
                            ? "more --microbatches"
                            : "a smaller --batch-size");
  if (request.schedule != "auto") remedies.emplace_back("--schedule auto");
  if (least.arrangement.shard != Sharding::full) {
    remedies.emplace_back(std::ranges::max(least.arrangement.replicas) > 1 ? "--shard full"
                                                                           : "--replicas with --shard full");
  }
  if (!request.devices && !request.tensor_parallel) remedies.emplace_back("--tensor-parallel 2");
  if (fullest.optimizer > 0) remedies.emplace_back("--optimizer sgd");
  throw UserError(problem, fmt::format("pass {}", fmt::join(remedies, ", or ")));
}

}  // namespace baton
