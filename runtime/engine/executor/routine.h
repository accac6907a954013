#pragma once

#include <vector>

#include "runtime/engine/executor/accumulation.h"
#include "runtime/engine/executor/gpu_fusion.h"
#include "runtime/engine/executor/idle.h"
#include "runtime/engine/executor/operation.h"
#include "runtime/engine/executor/profile.h"

namespace baton {

/// A function that is ready to run.
class Routine {
 public:
  Routine(const Function& function, Context& context, Profile& profile);

  std::vector<at::Tensor> call(const Microbatch& samples, std::vector<at::Tensor> arguments, bool is_idle,
                               const std::function<void(int)>& accumulated = {});

 private:
  struct Item {
    const Instruction* instruction;
    Operation operation;
    /// The values that nothing uses afterwards.
    std::vector<int> dying;
    Profile::Entry* timing;
    /// It serves only to predict.
    bool predicts = false;
    /// Whether each of a step's two forward passes runs it.
    bool in_first_pass = true;
    bool in_second_pass = true;
    Idle idle = Idle::skips;
    /// It reads what a collective gives.
    bool awaits = false;
    /// Set on the first item of a fusion, with what all its items leave unused.
    const Fusion* fusion = nullptr;
    std::unique_ptr<GpuFusion> gpu_fusion;
    std::set<int> dying_in_fusion;
    Profile::Entry* fusion_timing = nullptr;
  };

  Operation operation_for(std::size_t index, const std::set<int>& dying, Accumulations& accumulations,
                          Profile& profile);
  void find_last_accumulations();
  void find_arrivals();
  void await_arrivals();
  void attach_fusions(Profile& profile);
  bool run_fusion(const Item& first);
  bool is_in_pass(const Item& item) const;
  bool runs(const Item& item, bool is_idle) const;

  const Function& function_;
  Context& context_;
  std::vector<Item> items_;
  std::vector<int> unused_arguments_;
  /// Each weight's last `accumulate`, in their order.
  std::vector<std::pair<const Instruction*, int>> last_accumulations_;
  Frame frame_;
};

}  // namespace baton
