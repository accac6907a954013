#pragma once

#include <mlir/IR/IRMapping.h>

#include <set>

#include "passes/tokens/batch.h"
#include "passes/tokens/grid.h"
#include "passes/tokens/masks.h"

namespace baton::tokens {

/// A set of tokens of the samples at hand, as the union of the token finder's parts with these numbers. None
/// is ever empty.
using LiveSet = std::set<int>;

/// Builds the function that finds the live sets from the data.
class TokenFinder {
 public:
  TokenFinder(mlir::ModuleOp module, std::vector<Batch> batches);

  /// Whether the value of the step function depends on the samples' own data alone.
  bool can_see(mlir::Value value);
  /// The token finder's copy of such a value.
  mlir::Value copy(mlir::Value value);
  ir::CallBuilder& writer() { return writer_; }
  /// How many sequences the step's attention takes, in descending order, and at last `n`.
  const std::vector<Size>& sequence_counts() const { return sequence_counts_; }

  /// `marks` is one of the token finder's values, with a truth value for each token of the grid.
  LiveSet marked(mlir::Value marks, const Grid& grid);
  /// The tokens at which a value of the step function differs from `idle`.
  LiveSet differing(mlir::Value value, const Argument& idle, const Grid& grid);
  LiveSet all_of(const Grid& grid);
  /// The keys that these queries can see. Nothing stands for all, for both.
  std::optional<LiveSet> seen_by(const std::optional<LiveSet>& queries, const MaskSpec& mask_spec,
                                 Size query_length, const Grid& of_keys);
  /// The same tokens in samples of `length`, of which the set's are those from `start` on.
  /// Nothing if the sequences are cut, and those tokens would fall to other parts.
  std::optional<LiveSet> shifted(const LiveSet& set, std::int64_t start, Size length);
  /// With `parts` tokens in place of each.
  LiveSet subdivided(const LiveSet& set, Size parts);
  /// With a count of its own, which a prediction can raise to all tokens.
  LiveSet independent(LiveSet set);

  /// In place of each token, the first that has the same prefix. `first_copies` is a value of the token
  /// finder.
  LiveSet distinct(const LiveSet& set, mlir::Value first_copies);
  /// All tokens whose first copy is in such a set.
  LiveSet copies_of(const LiveSet& distinct);
  bool is_distinct(const LiveSet& set) const { return parts_[*set.begin()].first_copies != nullptr; }
  /// Whether each set holds only the tokens of one part of the sequences.
  bool deals() const { return context_parallel_ * sequence_chunks_ > 1; }
  /// Its tokens in all parts up to the end of the sequence chunk at hand.
  LiveSet joined(const LiveSet& set);
  bool is_joined(const LiveSet& set) const { return parts_[*set.begin()].is_joined; }
  /// The set that one of those three was made from, or else `set`.
  LiveSet behind(const LiveSet& set) const;

  /// Of all tokens, in the sample batches.
  double share_of(const LiveSet& set);
  const Grid& grid_of(const LiveSet& set) const { return parts_[*set.begin()].grid; }
  Size count_of(const LiveSet& set);
  /// In the step function.
  mlir::Value build_places(const LiveSet& set, ir::CallBuilder& writer);
  /// For every token, where its first copy is in a distinct set.
  mlir::Value build_first_copies(const LiveSet& distinct, ir::CallBuilder& writer);
  /// Multiplications at each of the set's tokens.
  void add_work(const LiveSet& set, double work, bool embeds);

  /// Removes the function if no set is used.
  void finish();

 private:
  struct Part {
    mlir::Value marks;
    Grid grid;
    /// For the keys up to the last of some queries: the marks of those.
    mlir::Value origin;
    /// For a shifted set.
    LiveSet parent;
    std::int64_t start = 0;
    /// For a distinct set and for its copies: what that was made from.
    LiveSet repeated;
    mlir::Value first_copies;
    bool is_joined = false;
  };

  struct Variable {
    Factor count;
    double work = 1;
    bool embeds = false;
  };

  int add(Part part);
  int keys_part(mlir::Value origin, mlir::Value visible, const Grid& grid);
  /// Null unless the set is just a shifted one, and so has its parent's count.
  const Part* as_shifted(const LiveSet& set) const;
  Variable& variable_of(const LiveSet& set);
  mlir::Value marks_of(const LiveSet& set);
  /// Of the first `samples` of each sample batch, or of all.
  double measure(const LiveSet& set, std::optional<std::int64_t> samples = std::nullopt);
  /// For each token of such sequences, its part.
  mlir::Value owners_of(const Sequences& sequences);
  /// With the samples as the last axis but one.
  mlir::Value by_sample(mlir::Value marks, const Grid& grid);
  static at::Tensor evaluate(mlir::Value value, const Batch& batch,
                             llvm::DenseMap<mlir::Value, at::Tensor>& known);

  mlir::func::FuncOp function_;
  ir::CallBuilder writer_;
  std::vector<Batch> batches_;
  int lengths_;
  int context_parallel_;
  int sequence_chunks_;
  std::vector<Size> sequence_counts_ = {kSampleCount};
  llvm::DenseMap<mlir::Value, bool> seen_;
  mlir::IRMapping copies_;
  std::vector<Part> parts_;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, int> key_parts_;
  std::map<std::tuple<void*, std::int64_t, Size>, LiveSet> differing_;
  std::map<std::pair<LiveSet, Size>, LiveSet> subdivided_;
  /// The longer sequences that some are a slice of, and where that starts.
  std::map<Sequences, std::pair<Sequences, std::int64_t>> slices_;
  std::map<Sequences, mlir::Value> owners_;
  std::map<LiveSet, LiveSet> joined_;
  std::map<LiveSet, LiveSet> distinct_;
  std::map<LiveSet, LiveSet> with_copies_;
  std::map<LiveSet, mlir::Value> marks_;
  std::map<LiveSet, double> shares_;
  std::map<LiveSet, Variable> variables_;
};

}  // namespace baton::tokens
