#include "runtime/app/training/rank_state.h"

#include "runtime/app/job/stored_optimizer.h"
#include "runtime/base/error/user_error.h"
#include "runtime/engine/executor/optimizations.h"
#include "runtime/engine/step/saving.h"

namespace baton {
namespace {

bool replays_steps(const Job& job, int rank) {
  if (!job.options.cuda_graphs) return false;
  const bool uses_kernels = !job.options.no_codegen && Optimizations(c10::kCUDA).on(Optimization::codegen);
  const std::string bar = what_bars_recording(job.program(), uses_kernels);
  if (!bar.empty() && rank == 0) warn("--cuda-graphs has no effect on this model, since " + bar);
  return bar.empty();
}

}  // namespace

RankState::RankState(const Job& job, std::optional<Checkpoint> checkpoint, Transport& transport,
                     c10::Device device)
    : job_(job),
      checkpoint_(std::move(checkpoint)),
      // On another layout, the rank with the same number is not the same replica.
      saved_rank_(checkpoint_ && std::ssize(checkpoint_->manifest().shards) == transport.ranks()
                      ? transport.rank() - job.program().ranks[transport.rank()].tensor_rank
                      : -1),
      source_(std::bind_front(&RankState::fill, this)),
      loop_(job.program(), transport, device, source_, replays_steps(job, transport.rank())),
      trainer_(loop_, job.update_options()) {
  const std::vector<Weight>& weights = job.program().weights;
  if (checkpoint_) restore_optimizer(loop_, trainer_, *checkpoint_);
  const Checkpoint initial =
      !checkpoint_ && job.options.optimizer.empty() ? initial_state(job.artifact) : Checkpoint();
  for (int index = 0; index < std::ssize(weights); ++index) {
    if (job.options.recompiled && is_in_checkpoint(weights[index]) && !loop_.roles().changing[index])
      altered_.insert(index);
    for (const std::string& name : weights[index].names()) {
      if (!initial.state_of(name).empty()) trainer_.optimizer().load(index, initial, name, 0);
    }
  }
}

bool RankState::is_in_checkpoint(const Weight& weight) const {
  return checkpoint_ && weight.role != WeightRole::constant && checkpoint_->fits(weight.name, weight.type) &&
         checkpoint_->holds(weight);
}

void RankState::fill(int weight, std::int64_t first, const at::Tensor& into) const {
  const Weight& declared = job_.program().weights[weight];
  if (asks_for_packed(declared, into) && (written_.contains(weight) || is_in_checkpoint(declared)))
    return quantizing(source_, job_.program().weights)(weight, first, into);
  if (written_.contains(weight)) return written_.at(weight).read(first, into);
  if (is_in_checkpoint(declared)) return checkpoint_.value().read_value(declared, first, into, saved_rank_);
  job_.initial_weights()(weight, first, into);
}

void RankState::read(const std::vector<bool>& weights, bool state, std::int64_t step, int root,
                     const std::filesystem::path& file) {
  std::vector<Piece> pieces = value_pieces(loop_);
  std::erase_if(pieces, [&](const Piece& piece) { return !weights[piece.weight]; });
  if (state) {
    std::ranges::move(trainer_.optimizer().state(step - trainer_.loss_scale().skipped_steps),
                      std::back_inserter(pieces));
  }
  std::vector<int> fixed;
  for (int index = 0; index < std::ssize(weights); ++index) {
    const Weight& weight = job_.program().weights[index];
    const bool has_values = !weight.is_meta || (job_.given && job_.given->find(index) != nullptr);
    if (weights[index] && !loop_.roles().changing[index] && weight.role != WeightRole::constant && has_values)
      fixed.push_back(index);
  }
  save_pieces(loop_, root, pieces, fixed, source_, file);
}

std::set<int> RankState::write(const std::filesystem::path& file, const std::set<std::string>& states,
                               std::int64_t step) {
  const Checkpoint given = Checkpoint::of_file(file);
  if (given.has(kind::kCounters, "")) restore_counters(trainer_, given);
  const std::vector<Weight>& weights = job_.program().weights;
  std::vector<int> changed;
  for (int index = 0; index < std::ssize(weights); ++index) {
    if (weights[index].role == WeightRole::constant) continue;
    for (const std::string& name : weights[index].names()) {
      if (states.contains(name))
        trainer_.optimizer().load(index, given, name, step - trainer_.loss_scale().skipped_steps);
      if (!given.has(kind::kValue, name)) continue;
      written_[index] = given.first_piece(kind::kValue, name);
      changed.push_back(index);
    }
  }
  loop_.reload(changed, source_);
  std::set<int> fixed;
  for (const int index : changed) {
    if (loop_.roles().changing[index]) {
      written_.erase(index);
    } else {
      fixed.insert(index);
    }
  }
  altered_.insert(fixed.begin(), fixed.end());
  return fixed;
}

}  // namespace baton
