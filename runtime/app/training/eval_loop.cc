#include "runtime/app/training/eval_loop.h"

#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <random>

#include "runtime/engine/step/collect.h"
#include "runtime/program/artifact/eval_program.h"

namespace baton {
namespace {

/// Nothing is updated, so no weight needs a wider master.
Program without_masters(Program program) {
  for (Weight& weight : program.weights) weight.master = weight.computed;
  return program;
}

WeightSource by_name(const Job& job, const WeightSource& source) {
  if (!job.eval_artifact) return source;
  return [&source, own = *job.eval_artifact, shared = shared_weights(job.eval_program(), job.program())](
             int weight, std::int64_t first, const at::Tensor& into) {
    shared[weight] >= 0 ? source(shared[weight], first, into) : own.weight(weight).read(first, into);
  };
}

/// Returns once all ranks have called it.
std::int64_t sum_of_all(const RankLoop& loop, std::int64_t own) {
  const at::Tensor sum = at::zeros({1}, at::TensorOptions(at::kDouble).device(loop.device())).add_(own);
  loop.sum_over_all_ranks(sum);
  return sum.item<std::int64_t>();
}

}  // namespace

EvalLoop::EvalLoop(const Job& job, Transport& transport, c10::Device device, const WeightSource& source)
    : program_(without_masters(job.eval_program())),
      loop_(program_, transport, device, by_name(job, source)) {}

std::unique_ptr<EvalLoop> EvalLoop::beside(RankState& state, const Job& job,
                                           const std::filesystem::path& folder) {
  RankLoop& training = state.loop();
  const bool is_first = training.transport().rank() == 0;
  // A new name each time, which no host can have in its cache.
  const std::filesystem::path file =
      folder / fmt::format(".baton-{:08x}", sum_of_all(training, is_first ? std::random_device()() : 0));
  save_pieces(training, 0, value_pieces(training), {}, {}, file);
  sum_of_all(training, 0);
  const Checkpoint changed = Checkpoint::of_file(file);
  const Program& trained = state.job().program();
  const std::vector<int> shared = shared_weights(job.program(), trained);
  const WeightSource current = [&](int weight, std::int64_t first, const at::Tensor& into) {
    const int own = &job == &state.job() ? weight : shared[weight];
    if (own < 0) return job.initial_weights()(weight, first, into);
    const std::string& name = trained.weights[own].name;
    changed.has(kind::kValue, name) ? changed.read(kind::kValue, name, first, into)
                                    : state.source()(own, first, into);
  };
  auto loop = std::make_unique<EvalLoop>(job, training.transport(), training.device(), current);
  sum_of_all(training, 0);
  if (is_first) std::filesystem::remove(file);
  return loop;
}

}  // namespace baton
