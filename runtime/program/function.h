#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/program/mesh.h"
#include "runtime/program/types.h"

namespace baton {

/// One argument of an instruction. Only the field that `kind` names has a meaning.
struct Argument {
  enum class Kind : std::uint8_t { none, value, boolean, integer, real, text, dtype, list };

  Kind kind = Kind::none;
  int value = 0;
  bool boolean = false;
  Size integer;
  double real = 0;
  std::string text;
  DType dtype = DType::f32;
  std::vector<Argument> list;

  bool operator==(const Argument&) const = default;
};

/// The values that the arguments use, with repeats.
std::vector<int> values_in(const std::vector<Argument>& arguments);

/// Instructions never change their operands, and no result depends on an operand's strides. So a
/// kernel may return any strides, and may return an alias of an operand.
struct Instruction {
  enum class Opcode : std::uint8_t {
    /// Calls the operator `name`, such as `aten::add.Tensor`, with one argument for each in its schema.
    /// A device argument is always none and stands for the rank's device. A Tensor argument may be a
    /// number, which does not take part in type promotion. A list of tensors gives one result each.
    call,
    /// The samples at hand of the data array `name`.
    input,
    /// The weight `name`, in its computed type or cast to half precision. In u8, a quantized one is packed.
    read,
    /// The samples at hand, along `samples`, of argument 0, which was computed for the whole batch.
    samples_of,
    /// Random numbers of the distribution `name`: `uniform` in [0, 1), `normal`, `bernoulli`, or `dropout`,
    /// which is
    /// 0 with probability p and else 1 / (1 - p). Argument 0 numbers the operation and argument 1 is p.
    /// An element depends only on the seed, the step, that number, its sample in the whole batch and its
    /// place
    /// in the sample.
    random,
    /// Adds argument 0, which may be of lower precision or of another shape, to the gradient of the weight
    /// `name`.
    accumulate,
    /// Replaces the buffer `name` with argument 0. Values that were read before keep the old contents.
    /// With an argument 1, all of the step's reads do.
    write,
    /// Adds argument 0, a single element, to this step's metric `name`.
    report,
    /// Argument 0, whose first axis is the samples, is the model's output `name`. Training ignores it.
    predict,
    /// The sum of argument 0 over all micro-batches, which a first forward pass has added up as `name`.
    total,
    /// Changes the placement of argument 0 among the ranks along `over`. `name` is `all_reduce`,
    /// `all_gather`, `reduce_scatter`, or `part`, which takes the rank's own of a whole value and sends
    /// nothing. Along `context`, argument 1 numbers the value for the sequence chunks that follow.
    collective,
    /// For each index in argument 0 along an axis that is split as `split`, its place in the rank's own
    /// part, or -1 if it is in another or equals argument 1. Any other index outside the axis is an error.
    own_indices,
    /// Moves the sharded unit of weights that argument 0 numbers, among the replicas. `name` is `gather`,
    /// which starts fetching it for the reads that follow, `release`, or `scatter`, which sums its gradient
    /// so far into the shards. A rank without samples still runs these.
    shard,
    /// Argument 0 marks the tokens of the samples at hand that are in a live set, and argument 1 is the
    /// variable that counts them. Argument 2 is the work that each takes, and argument 3 says whether they
    /// are the tokens that the model embeds. An argument 4 has the flat index of each token's first copy in
    /// a shared prefix. The set then holds those in place of the marked ones. An argument 5 has each token's
    /// part of its sequence. The set then has the part at hand, or with a true argument 6 all parts up to the
    /// end of the sequence chunk at hand.
    live,
    /// The flat indices of the tokens in the live set that the variable in argument 0 counts, ascending.
    /// With an argument 1, it has for every token where in that set its first copy is.
    places,
    /// Hands argument 0 to the whole region as `name`. It holds the samples at hand along `samples`, or with
    /// an argument 1 a term of a sum.
    gather,
    /// What all micro-batches have handed over as `name`. All ranks call a function with these, once a step.
    gathered,
    /// The next instructions, as many as argument 0 says, run on one tile of their rows after another.
    /// Argument 1 is the size of that axis, and argument 2 that of a tile. Results without it are summed.
    loop,
  };

  Opcode opcode = Opcode::call;
  std::string name;
  std::vector<Argument> arguments;
  /// -1 stands for a result that is undefined or unused.
  std::vector<int> results;
  /// For `samples_of` and `gather`, and for `random` where the result's shape depends on the samples.
  SampleAxis samples;
  /// The module and the source line, for messages.
  std::string place;
  Split split;
  /// On a `call` of a classification loss, its classes are split along this axis. On one that routes, the
  /// experts are.
  MeshAxis over = MeshAxis::none;
  /// On an `accumulate`: the call that makes its operand, which has no other use, adds it up itself.
  bool fused = false;

  /// The axis along which other ranks must run the same instruction.
  MeshAxis meets() const {
    if (opcode == Opcode::shard) return name == "release" ? MeshAxis::none : MeshAxis::replica;
    if (over == MeshAxis::expert) return over;
    return opcode == Opcode::collective && name != "part" ? over : MeshAxis::none;
  }
  bool writes_after_step() const { return opcode == Opcode::write && arguments.size() > 1; }
};

enum class Phase : std::uint8_t {
  /// Runs once a step on the whole batch: what depends only on the data, such as denominators, or the whole
  /// region, in which the samples meet.
  prepare,
  forward,
  /// B: the gradients of activations.
  backward,
  /// W: the gradients of weights.
  weight,
};

/// Ties a function's value to a slot, which is how values get from one function to another.
struct Binding {
  int value = 0;
  int slot = 0;
};

struct FusionOperand {
  int value = 0;
  /// Whether it varies along the last axis of the fusion's domain.
  bool has_columns = false;
};

/// A run of a function's instructions that one generated kernel can stand in for.
struct Fusion {
  int first = 0;
  int count = 0;
  /// The value to whose shape all operands broadcast.
  int domain = 0;
  /// Whether it reduces along the domain's last axis.
  bool reduces = false;
  std::vector<FusionOperand> inputs;
  std::vector<FusionOperand> outputs;
  /// Where its kernel starts in MachineCode::bytes. For GPUs, its index in GpuCode::kernels.
  std::int64_t entry = 0;
};

struct Function {
  std::string name;
  int chunk = 0;
  Phase phase = Phase::forward;
  /// The type of each value, by its number.
  std::vector<TensorType> values;
  std::vector<Binding> arguments;
  std::vector<Instruction> instructions;
  std::vector<Binding> results;
  /// In the order of the instructions.
  std::vector<Fusion> fusions;

  bool has(Instruction::Opcode opcode) const;
  bool is_whole_region() const { return phase == Phase::prepare && has(Instruction::Opcode::gathered); }
};

}  // namespace baton
