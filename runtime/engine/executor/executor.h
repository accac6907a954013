#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "runtime/engine/executor/microbatch.h"
#include "runtime/engine/executor/weight_store.h"
#include "runtime/program/mixtures.h"
#include "runtime/program/program.h"

namespace baton {

class GpuKernels;
class Transport;

/// Whom a rank's collectives are with.
struct Peers {
  Transport* transport = nullptr;
  /// Which part of the split values the rank has.
  int tensor_rank = 0;
  /// Each includes the rank itself. Replicas that have no samples in this step are left out.
  std::vector<int> tensor;
  std::vector<int> replicas;
  /// The replicas that have the layers' experts between them, with or without samples.
  std::vector<int> experts;
  /// The replicas that share its samples, and have the other parts of their sequences.
  std::vector<int> context;

  /// What all tensor ranks compute alike counts once, so the first alone reports it.
  bool reports() const { return tensor_rank == 0; }
};

/// What all calls of one step share.
struct Step {
  /// From 1.
  std::int64_t number = 1;
  std::uint64_t seed = 0;
  std::int64_t samples = 0;
  /// The whole batch on the rank's device, by the index in Program::inputs. Only those that the
  /// rank reads are defined.
  std::vector<at::Tensor> inputs;
  /// The same, where the device is a GPU.
  std::vector<at::Tensor> inputs_on_host;
  /// What the batch is padded to, by the numbers of the lengths. Without them, each is at its most.
  std::vector<std::int64_t> lengths;
  /// How many the samples have without their padding, where the data says so.
  std::optional<std::int64_t> tokens;
  /// The trained weights that this batch does not use. The update passes them over.
  std::set<int> unused_weights;
  /// The model's outputs are wanted, at all tokens.
  bool predicting = false;
  /// Otherwise dropout is off, batch norm uses its running statistics, and no buffer changes.
  bool training = true;
  bool use_generated_kernels = true;
  /// A forward pass that finds the totals or what the whole region takes, and has no other effect.
  bool is_first_pass = false;
  /// Such a pass has found what the whole region takes.
  bool has_gathered = false;
  /// Without a first pass a total is its term, as is right for a single micro-batch.
  std::map<std::string, at::Tensor> totals;
  /// If set, sees the values before each instruction that runs outside a generated kernel.
  std::function<void(const Instruction&, const Microbatch&, std::span<const at::Tensor>)> watch;
  Peers peers;

  bool has_backward() const { return training && !is_first_pass; }
};

/// A model's output for some samples of an evaluated batch.
struct Prediction {
  std::string name;
  at::Tensor sample_numbers;
  at::Tensor value;
};

/// Runs the functions of one rank.
class Executor {
 public:
  /// Resolves the functions that `rank` calls. `program` and `weights` must outlive the executor.
  Executor(const Program& program, int rank, WeightStore& weights, c10::Device device);
  ~Executor();

  /// Gradients and metrics start again from zero, and weights may have changed since the last step.
  void begin_step(Step step);

  /// Takes one tensor for each of the function's arguments and returns one for each of its results.
  /// The arguments are consumed, so that each is freed at its last use. One whose memory nothing else holds
  /// may be overwritten, and any may be kept until `finish_gradients`.
  /// `accumulated` is told each weight to whose gradient the call will add no more, unless it is about to
  /// end.
  std::vector<at::Tensor> call(int function, const Microbatch& samples, std::vector<at::Tensor> arguments,
                               const std::function<void(int)>& accumulated = {});
  /// Does only what other replicas rely on: it moves sharded weights, and runs its experts on their tokens.
  /// All other arguments and results are undefined.
  std::vector<at::Tensor> call_without_samples(int function, const Microbatch& samples,
                                               std::vector<at::Tensor> arguments);
  /// Runs the program's token finder, on the host.
  std::vector<LiveSet> find_tokens(const Microbatch& samples);

  /// Makes the store's gradients of `weights` complete, and zero where nothing was accumulated.
  /// Until then a kernel may keep its part in a form of its own. Calling it again does nothing.
  void finish_gradients(std::span<const int> weights);

  /// Carries out the writes that wait for all micro-batches.
  void end_step();

  /// This step's sums so far, on the rank's device.
  const std::map<std::string, at::Tensor>& metrics() const;
  /// How often this step's tokens on this rank chose each expert of a mixture.
  at::Tensor choices(const Mixture& mixture) const;
  /// Null unless this step uses them.
  const GpuKernels* gpu_kernels() const;
  /// Whether this one of a step's two forward passes leaves the slot empty.
  bool skips(int slot) const;
  /// Those made since the last call.
  std::vector<Prediction> take_predictions();
  /// This rank's part of each total and each gathered value since the last call. Sums are doubles, and the
  /// samples of other ranks are zeros.
  std::map<std::string, at::Tensor> take_terms();
  /// For the next call of the whole region.
  void set_gathered(std::map<std::string, at::Tensor> values);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace baton
