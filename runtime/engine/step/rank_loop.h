#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/engine/executor/executor.h"
#include "runtime/engine/step/assignment.h"
#include "runtime/engine/step/metric_sums.h"
#include "runtime/engine/step/not_finite.h"
#include "runtime/engine/step/rank_plan.h"
#include "runtime/engine/step/replays.h"
#include "runtime/engine/step/roles.h"
#include "runtime/engine/step/stopwatch.h"
#include "runtime/engine/step/weight_keeper.h"
#include "runtime/engine/transport/transport.h"
#include "runtime/program/program.h"

namespace baton {

/// Walks one rank's actions up to the update. The program and the transport must outlive it.
class RankLoop {
 public:
  /// Loads only the weights that the rank holds. With `replays`, steps on whole batches repeat a recording.
  RankLoop(const Program& program, Transport& transport, c10::Device device, const WeightSource& source,
           bool replays = false);

  /// All ranks call it together, between two steps.
  void reload(const std::vector<int>& weights, const WeightSource& source) {
    keeper_->reload(weights, held_part_of(source));
  }

  /// When it returns, the gradients are the whole batch's and no message is open.
  void compute_gradients(Step step);

  /// Runs only the forward pass, as in evaluation. Afterwards no message is open.
  void run_forward(Step step);
  std::vector<Prediction> take_predictions() { return executor_->take_predictions(); }
  /// Of the last step.
  at::Tensor choices(const Mixture& mixture) const { return executor_->choices(mixture); }
  const Assignment& assignment() const { return assignment_; }
  bool replays_steps() const { return recorder_ != nullptr; }
  Stopwatch& stopwatch() { return stopwatch_; }
  const GpuKernels* gpu_kernels() const { return executor_->gpu_kernels(); }
  /// In place. Every rank gets the same bits.
  void sum_over_all_ranks(const at::Tensor& tensor) const;

  /// As this rank sees it: a split or sharded weight has the type of what it holds.
  const Program& program() const { return program_; }
  int tensor_rank() const { return program_.ranks[transport_.rank()].tensor_rank; }
  const Roles& roles() const { return roles_; }
  Transport& transport() const { return transport_; }
  c10::Device device() const { return device_; }
  bool emulates_gpu() const { return program_.is_for_gpu() && device_.is_cpu(); }
  WeightKeeper& keeper() { return *keeper_; }
  MetricSums& metrics() { return metrics_; }
  /// The buffers that this rank changes.
  std::vector<int> written_buffers() const;
  /// Those of them that it saves. All tensor ranks have the same.
  std::vector<int> saved_buffers() const {
    return tensor_rank() == 0 ? written_buffers() : std::vector<int>();
  }
  /// The first message of the last step that was not finite. Masks may be so, so it is no fault in itself.
  const std::optional<NotFiniteSite>& site() const { return not_finite_site_; }

 private:
  struct Cell {
    at::Tensor tensor;
    /// Set until the receive that fills the tensor has been waited for.
    std::optional<Receipt> arrival;
    /// The call or the receive that filled it.
    int action = 0;
  };

  struct Term {
    TensorType type;
    /// Otherwise it holds samples.
    bool is_sum = true;
  };

  static std::map<std::string, Term> terms_of(const Program& program, Instruction::Opcode opcode);
  WeightSource held_part_of(const WeightSource& source) const;
  /// Where the loss needs totals, finds them with a forward pass of its own.
  void add_totals(Step& step);
  void run_first_pass(Step step);
  /// Completes the `total` or `gather` values that the executor has this rank's parts of.
  std::map<std::string, at::Tensor> join_terms(const std::map<std::string, Term>& terms);
  void run_forward_actions(Step step);
  void begin(Step step);
  void run_actions();
  const Microbatch& samples_of(const Action& action) const;
  void share_buffers_with_idle_replicas();
  /// Starts each `all_reduce` behind that call as soon as it can. Null if none may start early.
  std::function<void(int)> starter_of_sums(int call);
  void call(int index, const Microbatch& samples);
  void send(int index, const Microbatch& samples);
  void receive(int index, const Microbatch& samples);
  void look_for_infinities(const Cell& cell, const at::Tensor& message);
  void skip(int index);
  at::Tensor take(CellAccess read);
  /// A first forward pass is left out of the trace.
  std::optional<int> traced(int action) const {
    return step_.has_backward() ? std::optional(action) : std::nullopt;
  }
  Extent extent_of(const Slot& slot, const Microbatch& samples) const {
    return (slot.whole_batch ? assignment_.whole : samples).extent();
  }

  Roles roles_;
  std::optional<Program> as_held_;
  const Program& program_;
  Stopwatch stopwatch_;
  /// Null unless steps are replayed. It is then the transport.
  std::unique_ptr<Recorder> recorder_;
  Transport& transport_;
  c10::Device device_;
  const std::vector<Action>& actions_;
  RankPlan plan_;
  Assigner assigner_;
  std::map<std::string, Term> totals_;
  std::map<std::string, Term> gathered_;
  bool gathers_first_;
  /// The action that calls the whole region, or -1.
  int whole_region_ = -1;
  MetricSums metrics_;
  std::unique_ptr<WeightKeeper> keeper_;
  std::unique_ptr<Executor> executor_;
  std::vector<Cell> cells_;
  /// By slot: whether the forward pass fills it.
  std::vector<bool> filled_forwards_;
  std::vector<int> tensor_peers_;
  std::vector<int> experts_;
  std::vector<int> context_peers_;
  /// The replicas that take their batch statistics together, or this rank alone.
  std::vector<int> replicas_;
  std::optional<Replays> replays_;

  Step step_;
  Assignment assignment_;
  int last_started_sum_ = -1;
  std::optional<NotFiniteSite> not_finite_site_;
};

}  // namespace baton
