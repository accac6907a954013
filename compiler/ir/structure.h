#pragma once

#include <optional>
#include <string>

#include "compiler/ir/dialect.h"

// The functions and attributes through which the phases of the compiler hand over their results.
namespace baton::ir {

/// One micro-batch through the model. Its arguments are the results of the prepare function, and then those
/// of the whole region. None of these names can be a weight's.
inline constexpr llvm::StringLiteral kStepFunction = "model$step";
inline constexpr llvm::StringLiteral kPrepareFunction = "model$prepare";
/// The whole region: what follows where the samples meet. It returns the gradients of what it has gathered.
inline constexpr llvm::StringLiteral kWholeFunction = "model$whole";
/// Finds the live sets of some samples.
inline constexpr llvm::StringLiteral kTokenFinderFunction = "model$token_finder";

/// On the module: the samples of an optimizer step.
inline constexpr llvm::StringLiteral kBatchSize = "baton.batch_size";
/// On the module: the model file fixes the batch size.
inline constexpr llvm::StringLiteral kFixedBatch = "baton.fixed_batch";
/// On the module: why the batch cannot be cut into micro-batches.
inline constexpr llvm::StringLiteral kCoupled = "baton.coupled";
/// On a coupled module: a whole region would let it be cut, at a price.
inline constexpr llvm::StringLiteral kCanBeCut = "baton.can_be_cut";
/// On the function of the whole region: where the samples meet.
inline constexpr llvm::StringLiteral kMeeting = "baton.meeting";
/// On the module: which output is the loss, and why.
inline constexpr llvm::StringLiteral kLossChoice = "baton.loss";
/// On the module: the name of the output that is the loss.
inline constexpr llvm::StringLiteral kLossOutput = "baton.loss_output";
/// On the module: the backward graph starts from the runtime's loss scale instead of 1.
inline constexpr llvm::StringLiteral kScaledLoss = "baton.scaled_loss";
/// On the module: the places, in words, whose products were kept out of autocast.
inline constexpr llvm::StringLiteral kFloat32Places = "baton.wide_places";
/// On the module: the ranks run on GPUs.
inline constexpr llvm::StringLiteral kForGpu = "baton.for_gpu";
/// On the module: attention may draw its dropout inside flash attention.
inline constexpr llvm::StringLiteral kFusedDropout = "baton.fused_dropout";
/// On a write that takes effect when the step ends, so that all micro-batches read the same.
inline constexpr llvm::StringLiteral kAfterStep = "baton.after_step";
/// On an operation that only runs when `baton eval` writes the model's outputs.
inline constexpr llvm::StringLiteral kPredicted = "baton.predicted";
/// On a result of the step function: the output's name.
inline constexpr llvm::StringLiteral kOutputName = "baton.name";
/// On an operation: the number of the forward operation whose side of every cut it is on.
inline constexpr llvm::StringLiteral kBlock = "baton.block";
/// On an operation or a function. An operation without it is part of the forward phase.
inline constexpr llvm::StringLiteral kPhase = "baton.phase";
inline constexpr llvm::StringLiteral kChunk = "baton.chunk";
/// On a forward operation: the backward phase computes it again instead of keeping its results.
inline constexpr llvm::StringLiteral kRecompute = "baton.recompute";
/// On a forward operation: a generated kernel computes it again for nothing, so it is always recomputed.
inline constexpr llvm::StringLiteral kRematerialized = "baton.rematerialized";
/// On a read that decodes a quantized weight.
inline constexpr llvm::StringLiteral kDecodes = "baton.decodes";
/// On an operation of the step function: the number of the chain that it will be fused in.
inline constexpr llvm::StringLiteral kChain = "baton.chain";
/// On the operations of a loop over tiles: <its number, the size of the rows' axis, that of a tile>.
inline constexpr llvm::StringLiteral kTile = "baton.tile";
/// On an argument or a result of a chunk's function.
inline constexpr llvm::StringLiteral kSlot = "baton.slot";

/// Throws UserError if the module has none.
mlir::func::FuncOp step_function(mlir::ModuleOp module);
/// These two are null if the module has none.
mlir::func::FuncOp prepare_function(mlir::ModuleOp module);
mlir::func::FuncOp whole_function(mlir::ModuleOp module);
/// After differentiation: whether the backward phase waits for the whole region.
bool gathers_for_gradients(mlir::ModuleOp module);
/// Appends a function whose body only returns.
mlir::func::FuncOp add_function(mlir::ModuleOp module, llvm::StringRef name);
/// Makes the function's type agree with its block's arguments and what it returns.
void update_signature(mlir::func::FuncOp function);

/// With their whole types.
std::vector<Weight> declared_weights(mlir::ModuleOp module);

std::optional<int> integer_attribute(mlir::Operation* op, llvm::StringRef name);
void set_integer_attribute(mlir::Operation* op, llvm::StringRef name, int value);
/// Throws UserError if the module has none.
std::int64_t batch_size_of(mlir::ModuleOp module);
Phase phase_of(mlir::Operation* op);
void set_phase(mlir::Operation* op, Phase phase);

llvm::StringRef name_of(Phase phase);
std::optional<Phase> phase_named(llvm::StringRef name);
llvm::StringRef name_of(WeightRole role);
std::optional<WeightRole> role_named(llvm::StringRef name);
using baton::name_of;

/// Without their limits.
std::vector<Input> declared_inputs(mlir::ModuleOp module);

struct Tile {
  std::int64_t loop = 0;
  Size rows;
  std::int64_t size = 0;

  bool operator==(const Tile&) const = default;
};

/// Nothing for an operation outside all loops, or a null one.
std::optional<Tile> tile_of(mlir::Operation* op);
void set_tile(mlir::Operation* op, const Tile& tile);

bool only_predicts(mlir::Operation* op);

/// Gives `kPredicted` to the operations that have no other purpose.
void mark_predictions(mlir::Block& block);

/// Erases the operations of `block` that have no effect and no use.
void erase_dead_code(mlir::Block& block);

}  // namespace baton::ir
