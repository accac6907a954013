#include "runtime/app/training/commands.h"

#include <ATen/ops/tensor.h>

#include "runtime/base/error/user_error.h"

namespace baton {

using nlohmann::json;

json Commands::pause(const std::string& occasion) {
  const Callers& callers = caller_.callers();
  if (callers.is_first) caller_.line().say({{"pause", occasion}, {"after", handler_.step()}});
  json command;
  while (true) {
    if (command.is_null()) command = next_command();
    const bool reads = command.contains("read");
    // Only a caller's first rank asks the other callers' ranks, and the rest join as those do.
    if (reads && callers.first_said && !callers.is_first) {
      caller_.line().say({{"done", command = nullptr}});
      continue;
    }
    if (serve_reads(reads ? command : json())) {
      if (reads) caller_.line().say({{"done", command = nullptr}});
      continue;
    }
    if (const std::string own = command.value("digest", "");
        callers.first_said && callers.first_said("command", ++commands_, own) != own) {
      throw UserError("the copies of the script differ in their batches, or in what they do to the model",
                      "let every copy make the same calls and changes, and use no DistributedSampler");
    }
    if (command.contains("go")) return command;
    caller_.line().say({{"done", handler_.carry_out(std::exchange(command, nullptr))}});
  }
}

json Commands::next_command() {
  constexpr int kMillisecondsBetweenLooks = 10;
  const Callers& callers = caller_.callers();
  while (!caller_.line().awaits(callers.count_reads ? kMillisecondsBetweenLooks : -1)) {
    if (callers.count_reads && callers.count_reads(0) > reads_) return nullptr;
  }
  return caller_.line().hear();
}

bool Commands::serve_reads(const json& own) {
  const Callers& callers = caller_.callers();
  if (own.is_null() && !callers.count_reads) return false;
  RankState& state = handler_.state();
  RankLoop& loop = state.loop();
  const std::vector<Weight>& weights = loop.program().weights;
  const int ranks = loop.transport().ranks();

  // One for each rank that reads, for each weight, and for the optimizer's state.
  std::vector<double> wishes(ranks + weights.size() + 1);
  if (!own.is_null()) {
    const std::set<std::string> names = own.at("read");
    wishes[callers.count_reads ? loop.transport().rank() : 0] = 1;
    for (std::size_t index = 0; index < weights.size(); ++index) {
      for (const std::string& name : weights[index].names())
        wishes[ranks + index] += names.contains(name) ? 1 : 0;
    }
    wishes.back() = own.at("state") ? 1 : 0;
  }
  if (callers.count_reads) {
    if (!own.is_null()) callers.count_reads(1);
    const at::Tensor sums = at::tensor(wishes, at::kDouble).to(loop.device());
    loop.sum_over_all_ranks(sums);
    std::copy_n(sums.cpu().const_data_ptr<double>(), wishes.size(), wishes.begin());
  }
  const std::int64_t before = reads_;
  for (int root = 0; root < ranks; ++root) {
    if (wishes[root] == 0) continue;
    ++reads_;
    state.read({wishes.begin() + ranks, wishes.end() - 1}, wishes.back() > 0, handler_.step(), root,
               own.is_null() ? "" : own.at("file").get<std::string>());
  }
  return reads_ > before;
}

}  // namespace baton
