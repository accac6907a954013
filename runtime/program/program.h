#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/program/function.h"
#include "runtime/program/quantization.h"
#include "runtime/program/types.h"

namespace baton {

/// The values that an integer input may hold, since the model uses them as class labels or indices.
struct IndexLimit {
  std::int64_t count = 0;
  std::optional<std::int64_t> ignored;
  /// What is counted: "classes" or "embeddings".
  std::string what;
  std::string place;
};

struct Input {
  std::string name;
  /// The first axis is `n`.
  TensorType type;
  std::vector<IndexLimit> limits;
  /// What fills up a sample that is shorter than `type`. Nothing where none may be.
  std::optional<double> padding;
  /// For a presence mask: the trained weights that have no gradient in a batch where it is all false.
  std::vector<int> gated_weights;

  /// Raises `lengths` until a sample of these sizes fits.
  void make_room(std::span<const std::int64_t> sample, std::vector<std::int64_t>& lengths) const;
  bool holds_tokens() const;
};

/// The lengths that the inputs' sizes depend on, by their numbers.
std::vector<Factor> lengths_of(const std::vector<Input>& inputs);

/// What an export assumed of the sizes of a batch. Its graph is wrong for any other batch.
struct Guard {
  /// A Python expression in the batch size `n` and the lengths `l0`, `l1` and so on.
  std::string condition;
  /// The same in the model's terms, with its line where that is known.
  std::string text;
};

enum class WeightRole : std::uint8_t {
  /// Gets a gradient in every step, and is updated.
  trained,
  /// A parameter that is frozen, or that the loss does not depend on.
  frozen,
  /// State that is no parameter. `write` instructions may change it.
  buffer,
  /// A tensor of the graph. It is no part of the model's state and is not saved.
  constant,
};

struct Weight {
  std::string name;
  /// The other names of a tied weight.
  std::vector<std::string> aliases;
  /// As the model file stores it, and as results do.
  TensorType type;
  WeightRole role = WeightRole::trained;
  /// What a rank computes with, and what it updates and sums the gradient in, where those differ from `type`.
  std::optional<DType> computed;
  std::optional<DType> master;
  /// The model file had no contents for it, so a run must be given them.
  bool is_meta = false;
  WeightPlacement placement;
  /// Only a frozen weight has one. `type` is still that of what it decodes to.
  Quantization quantization;

  TensorType held_type() const { return placement.part_of(type); }
  /// For a weight whose `type` is that of one rank's part.
  TensorType whole_type() const { return placement.whole_of(type); }

  DType computed_type() const { return computed.value_or(type.dtype); }
  DType master_type() const { return master.value_or(type.dtype); }
  /// What is in a rank's memory: the computed type, or the packed form.
  TensorType kept_type() const { return quantization ? quantization.packed(type) : type.as(computed_type()); }
  std::int64_t computed_bytes() const { return kept_type().bytes(0); }
  std::int64_t gradient_bytes() const {
    return role == WeightRole::trained ? type.as(master_type()).bytes(0) : 0;
  }
  bool is_parameter() const { return role == WeightRole::trained || role == WeightRole::frozen; }
  /// Its name, and then its aliases.
  std::vector<std::string> names() const;
  /// Whether a shell pattern matches one of its names, or a module that it is in.
  bool matches(const std::string& pattern) const;
};

/// A float32 constant of this name multiplies the seed of the backward pass. The runtime changes it from
/// step to step, and takes it out of the gradients again.
constexpr std::string_view kLossScale = "loss$scale";

/// A place for a value that outlives a function. A rank has one for each micro-batch.
struct Slot {
  TensorType type;
  /// Made by a `prepare` function: there is only one, and its `n` is the whole batch's.
  bool whole_batch = false;
};

struct Action {
  enum class Kind : std::uint8_t {
    /// Runs function `index`, after waiting for the receives that fill its arguments.
    call,
    /// Starts sending slot `index` to `peer`.
    send,
    /// Starts receiving slot `index` from `peer`.
    receive,
    /// Sums the gradients of `weights` over `ranks`. Each of those ranks has the same action.
    all_reduce,
    /// Waits for all messages, clips and steps the optimizer. It is every rank's last action.
    update,
  };

  Kind kind = Kind::call;
  int index = 0;
  /// -1 where the action belongs to the whole step.
  int microbatch = -1;
  int peer = 0;
  std::vector<int> weights;
  std::vector<int> ranks;
};

/// The actions are proved to pair up and to end even if each send and receive blocks its rank until
/// the peer has reached the matching one. Messages between two ranks match in order.
struct RankProgram {
  int stage = 0;
  int replica = 0;
  std::vector<Action> actions;
  /// Which part of the split weights it holds. The ranks of a replica are consecutive.
  int tensor_rank = 0;

  MeshPosition position() const { return {stage, replica, tensor_rank}; }
};

struct SampleRange {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// What the replicas of a stage split among them. Each mode includes those before it.
enum class Sharding : std::uint8_t { none, optimizer, gradients, full };

enum class InstructionSet : std::uint8_t { avx2, avx512 };

/// The kernels of all fusions, for any address. Each is a `void(void* const* operands, int64_t columns)`
/// that computes one sample, given where that starts in each input and output.
struct MachineCode {
  InstructionSet needs = InstructionSet::avx2;
  std::string bytes;
};

/// A kernel over a domain of `axes` leading axes and one of columns. Its parameters are 64-bit words: the
/// domain's sizes, and then for each operand its address and its strides in elements along the leading axes.
struct GpuKernel {
  std::string name;
  int axes = 0;
  int operands = 0;
  /// The columns that a thread takes at once. Samples must start at multiples of as many elements.
  int lanes = 1;
  int threads = 1;
  /// Whether a block takes one sample. Otherwise the blocks' threads are spread over all samples.
  bool reduces = false;
  /// Where MachineCode has the same kernel with loops for its threads, as a
  /// `void(const int64_t* parameters, int64_t block)`.
  std::int64_t entry = 0;
};

struct GpuCode {
  std::string ptx;
  std::vector<GpuKernel> kernels;
};

/// All that the compiler tells the runtime, apart from the weights' contents.
struct Program {
  /// "cpu" or "cuda".
  std::string device = "cpu";
  std::int64_t batch_size = 0;
  /// Of all replicas together. Each part of the sequences counts as one.
  int microbatches = 1;
  /// A short batch is cut into fewer micro-batches rather than into smaller ones than this.
  std::int64_t least_microbatch_size = 1;
  /// Why only whole batches can be trained; empty if a short last batch can.
  std::string whole_batches_only;
  /// From `gradients` on, the functions move the units. In any mode but `none` the update completes the
  /// shards' gradients in place of the `all_reduce` actions, and gathers the values that are kept whole.
  Sharding shard = Sharding::none;

  std::vector<Input> inputs;
  std::vector<Weight> weights;
  std::vector<Slot> slots;
  std::vector<Function> functions;
  std::vector<RankProgram> ranks;
  MachineCode code;
  /// The function with the `live` instructions. No action calls it: each rank does, for its micro-batches.
  std::optional<int> token_finder;
  GpuCode gpu_code;
  std::vector<Guard> guards;
  /// Runs of `sequence_parts()` micro-batches have the same samples, and each its own part of their tokens.
  /// Those of one sequence chunk are consecutive, and run on consecutive replicas.
  int context_parallel = 1;
  int sequence_chunks = 1;

  int sequence_parts() const { return context_parallel * sequence_chunks; }
  bool is_for_gpu() const { return device == "cuda"; }
  /// The samples of one micro-batch in a batch of `samples`. Where `count` is 0, all its actions are skipped.
  SampleRange samples_of(int microbatch, std::int64_t samples) const;
  /// Whether samples go to the micro-batches by their work, rather than as `samples_of` says.
  bool assigns_by_work() const;
  /// The ranks that differ from `rank` along that axis alone, with itself, ascending.
  std::vector<int> ranks_along(MeshAxis axis, int rank) const;
  /// The ranks of one replica of a stage.
  int tensor_parallel() const;
  /// The replicas over which each layer's experts are sharded.
  int expert_parallel() const;
  Mesh mesh() const { return {tensor_parallel(), expert_parallel(), context_parallel}; }
};

template <typename Named>
std::map<std::string_view, int> indices_by_name(const std::vector<Named>& items) {
  std::map<std::string_view, int> indices;
  for (int index = 0; index < std::ssize(items); ++index) indices.emplace(items[index].name, index);
  return indices;
}

/// What the program's `predict` or `total` instructions take, by their names.
std::map<std::string, TensorType> operand_types(const Program& program, Instruction::Opcode opcode);

}  // namespace baton
