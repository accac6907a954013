#include "passes/partition/outline.h"

#include <fmt/format.h>
#include <mlir/IR/IRMapping.h>

#include <algorithm>
#include <array>
#include <deque>

#include "compiler/ir/structure.h"
#include "passes/partition/cuts.h"
#include "passes/partition/loops.h"
#include "passes/partition/overlap.h"

namespace baton {
namespace {

constexpr std::array kPhases = {Phase::forward, Phase::backward, Phase::weight};

/// A function that is being built.
struct Piece {
  int chunk = 0;
  Phase phase = Phase::forward;
  mlir::func::FuncOp function;
  /// From the step function's values to this function's.
  mlir::IRMapping values;
  std::vector<int> argument_slots;
  std::vector<int> result_slots;
};

std::vector<mlir::DictionaryAttr> slot_attributes(mlir::Builder builder, const std::vector<int>& slots) {
  std::vector<mlir::DictionaryAttr> attributes;
  attributes.reserve(slots.size());
  for (const int slot : slots) {
    attributes.push_back(
        builder.getDictionaryAttr(builder.getNamedAttr(ir::kSlot, builder.getI64IntegerAttr(slot))));
  }
  return attributes;
}

class Outliner {
 public:
  Outliner(const Blocks& blocks, const std::vector<int>& cuts)
      : blocks_(blocks), cuts_(cuts), slot_count_(static_cast<int>(blocks.body().getNumArguments())) {
    for (int chunk = 0; chunk <= std::ssize(cuts); ++chunk) {
      for (const Phase phase : kPhases) {
        Piece& piece = pieces_.emplace_back();
        piece.chunk = chunk;
        piece.phase = phase;
        piece.function =
            ir::add_function(blocks.module(), fmt::format("chunk{}${}", chunk, ir::name_of(phase).str()));
      }
    }
  }

  void run() {
    hasten_shared_weight_work();
    // Phase by phase, so that the weight phase finds what the backward phase has recomputed.
    for (const Phase phase : kPhases) {
      for (mlir::Operation& op : blocks_.body()) {
        if (!blocks_.floats(&op) && ir::phase_of(&op) == phase && !mlir::isa<ir::WriteOp>(op))
          copy(&op, piece_of(&op));
      }
    }
    for (const ir::WriteOp write : blocks_.body().getOps<ir::WriteOp>()) copy(write, piece_of(write));
    for (Piece& piece : pieces_) finish(piece);
    blocks_.body().getParentOp()->erase();
  }

 private:
  int chunk_of(mlir::Operation* op) const {
    return static_cast<int>(std::ranges::upper_bound(cuts_, blocks_.home(op)) - cuts_.begin());
  }

  Piece& piece(int chunk, Phase phase) {
    return pieces_[(chunk * kPhases.size()) + (std::ranges::find(kPhases, phase) - kPhases.begin())];
  }

  Piece& piece_of(mlir::Operation* op) { return piece(chunk_of(op), ir::phase_of(op)); }

  /// No task waits for a weight phase, so what another task needs of it moves to the backward phase.
  void hasten_shared_weight_work() {
    for (mlir::Operation& op : llvm::reverse(blocks_.body())) {
      if (blocks_.floats(&op)) continue;
      for (const mlir::Value operand : op.getOperands()) {
        const mlir::Value value = blocks_.source(operand);
        mlir::Operation* maker = value ? value.getDefiningOp() : nullptr;
        if (maker != nullptr && ir::phase_of(maker) == Phase::weight && &piece_of(maker) != &piece_of(&op)) {
          ir::set_phase(maker, Phase::backward);
        }
      }
    }
  }

  void copy(mlir::Operation* op, Piece& into) {
    const bool random = mlir::isa<ir::RandomOp>(op);
    if (!random) {
      for (const mlir::Value operand : op->getOperands()) provide(operand, into);
    }
    mlir::Operation* clone = mlir::OpBuilder(into.function.front().getTerminator()).clone(*op, into.values);
    if (random) mlir::cast<ir::RandomOp>(clone).getLikeMutable().clear();
    clone->removeAttr(ir::kBlock);
    clone->removeAttr(ir::kPhase);
    clone->removeAttr(ir::kRematerialized);
    clone->removeAttr(ir::kChain);
    if (auto sum = mlir::dyn_cast<ir::AccumulateOp>(clone); sum && sum.getValue().getDefiningOp() == nullptr)
      sum.setFused(false);
    if (into.phase == Phase::forward) clone->removeAttr(ir::kRecompute);
  }

  /// Makes `value` known in `user`.
  void provide(mlir::Value value, Piece& user) {
    if (user.values.contains(value)) return;
    if (const auto argument = mlir::dyn_cast<mlir::BlockArgument>(value)) {
      take(value, static_cast<int>(argument.getArgNumber()), user);
      return;
    }
    if (Piece* source = source_of(value, user)) {
      take(value, slot_of(value, *source), user);
    } else {
      copy(value.getDefiningOp(), user);
    }
  }

  /// The piece that hands `value` to `user`, or null where `user` computes it again.
  Piece* source_of(mlir::Value value, const Piece& user) {
    mlir::Operation* op = value.getDefiningOp();
    if (blocks_.floats(op)) return nullptr;
    if (!op->hasAttr(ir::kRecompute) || chunk_of(op) != user.chunk) return &piece_of(op);
    Piece& backward = piece(user.chunk, Phase::backward);
    return backward.values.contains(value) ? &backward : nullptr;
  }

  static void take(mlir::Value value, int slot, Piece& user) {
    user.values.map(value, user.function.front().addArgument(value.getType(), value.getLoc()));
    user.argument_slots.push_back(slot);
  }

  int slot_of(mlir::Value value, Piece& maker) {
    const mlir::Value result = maker.values.lookup(value);
    const auto [entry, is_new] = slots_.try_emplace(result, slot_count_);
    if (is_new) {
      mlir::Operation* terminator = maker.function.front().getTerminator();
      terminator->insertOperands(terminator->getNumOperands(), result);
      maker.result_slots.push_back(slot_count_++);
    }
    return entry->second;
  }

  static void finish(Piece& piece) {
    mlir::func::FuncOp function = piece.function;
    ir::erase_dead_code(function.front());
    if (function.front().without_terminator().empty()) {
      function.erase();
      return;
    }
    if (piece.phase == Phase::backward) overlap_collectives(function.front());
    bring_loops_together(function.front());
    ir::update_signature(function);
    const mlir::Builder builder(function);
    function.setAllArgAttrs(slot_attributes(builder, piece.argument_slots));
    function.setAllResultAttrs(slot_attributes(builder, piece.result_slots));
    ir::set_integer_attribute(function, ir::kChunk, piece.chunk);
    ir::set_phase(function, piece.phase);
  }

  const Blocks& blocks_;
  const std::vector<int>& cuts_;
  std::deque<Piece> pieces_;
  llvm::DenseMap<mlir::Value, int> slots_;
  /// The first slots are the step function's arguments.
  int slot_count_;
};

}  // namespace

void outline_chunks(mlir::ModuleOp module) {
  const Blocks blocks(module);
  outline_chunks(blocks, marked_cuts(blocks));
}

void outline_chunks(const Blocks& blocks, const std::vector<int>& cuts) {
  int first = 0;
  for (mlir::func::FuncOp once :
       {ir::prepare_function(blocks.module()), ir::whole_function(blocks.module())}) {
    if (!once) continue;
    const auto slots = llvm::seq<int>(first, first + static_cast<int>(once.getNumResults()));
    once.setAllResultAttrs(slot_attributes(mlir::Builder(once), {slots.begin(), slots.end()}));
    ir::set_phase(once, Phase::prepare);
    first += static_cast<int>(once.getNumResults());
  }
  Outliner(blocks, cuts).run();
}

void join_weight_phase(const Blocks& blocks, int end) {
  for (int block = 0; block < end; ++block) {
    for (mlir::Operation* op : blocks.members(block)) {
      if (ir::phase_of(op) == Phase::weight) ir::set_phase(op, Phase::backward);
    }
  }
}

}  // namespace baton
