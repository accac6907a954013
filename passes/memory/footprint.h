#pragma once

#include <llvm/ADT/StringMap.h>

#include <set>
#include <vector>

#include "passes/distribute/messages.h"

namespace baton {

/// What a function does to memory, with its values by number.
struct Footprint {
  struct Event {
    int value = 0;
    /// The value dies if this is negative.
    std::int64_t bytes = -1;
    /// The value whose memory it shares, or -1.
    int base = -1;
  };

  int chunk = 0;
  Phase phase = Phase::forward;
  int values = 0;
  std::vector<int> argument_slots;
  std::vector<Event> events;
  std::vector<Binding> results;
  std::vector<Message> messages;
  /// With the types in which each is read.
  llvm::StringMap<std::set<DType>> weights;
  llvm::StringMap<std::int64_t> input_bytes;
  /// The most of sharded units that is whole at once.
  std::int64_t gathered_bytes = 0;
  std::int64_t open_gradient_bytes = 0;
  /// What its sequence chunks leave for each other.
  std::int64_t kept_chunk_bytes = 0;
};

/// Leaves its messages and the sharded units to the caller.
Footprint footprint_of(mlir::func::FuncOp function, std::int64_t samples, std::int64_t batch_size);

/// The units of sharded weights.
class ShardUnits {
 public:
  explicit ShardUnits(mlir::ModuleOp module);

  void follow_moves(mlir::func::FuncOp function, int replicas, Footprint& print) const;

 private:
  bool on_gpu_;
  llvm::StringMap<int> units_;
  llvm::DenseMap<int, std::int64_t> value_bytes_;
  llvm::DenseMap<int, std::int64_t> gradient_bytes_;
};

}  // namespace baton
