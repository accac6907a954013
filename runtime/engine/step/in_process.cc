#include "runtime/engine/step/in_process.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros.h>

#include "runtime/engine/step/rank_loop.h"
#include "runtime/engine/step/roles.h"
#include "runtime/engine/transport/blocking.h"
#include "runtime/io/weights/packing.h"
#include "runtime/program/torch_types.h"

namespace baton {

StepGradients gradients_of_one_step(const Program& program,
                                    const std::function<at::Tensor(const Weight&)>& contents,
                                    const std::vector<at::Tensor>& batch, std::uint64_t seed,
                                    const decltype(Step::watch)& watch) {
  const Roles roles(program);
  StepGradients result;
  std::vector<at::Tensor> initial(program.weights.size());
  for (std::size_t index = 0; index < initial.size(); ++index) {
    const Weight& weight = program.weights[index];
    if (!roles.holders[index].empty()) initial[index] = contents(weight).detach();
    if (weight.role == WeightRole::trained) {
      result.gradients[weight.name] = at::zeros(weight.type.sizes(0), to_torch(weight.master_type()));
    }
  }
  const WeightSource source =
      quantizing(source_of_tensors([&](int weight) { return initial[weight]; }), program.weights);
  Step step{.seed = seed,
            .samples = batch.empty() ? program.batch_size : batch.front().size(0),
            .lengths = lengths_in(program.inputs, batch),
            .use_generated_kernels = !watch,
            .watch = watch};
  for (const at::Tensor& array : batch) step.inputs.push_back(array.detach().contiguous());

  run_ranks_as_threads(static_cast<int>(program.ranks.size()), [&](Transport& transport) {
    const at::AutoDispatchBelowADInplaceOrView no_autograd;
    RankLoop loop(program, transport, c10::kCPU, source);
    loop.compute_gradients(step);
    loop.metrics().start_collecting();
    if (transport.rank() == 0) result.loss = loop.metrics().collect().select(1, 0).sum().item<double>();
    // No two ranks write the same elements.
    for (const WeightShard& shard : loop.keeper().shards()) {
      if (!shard.primary) continue;
      const at::Tensor& whole = result.gradients.at(program.weights[shard.weight].name);
      for_each_run(program.weights[shard.weight], loop.tensor_rank(), shard.first, shard.gradient,
                   [&](std::int64_t first, const at::Tensor& run) {
                     whole.view(-1).narrow(0, first, run.numel()).copy_(run);
                   });
    }
  });
  return result;
}

}  // namespace baton
