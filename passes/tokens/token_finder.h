#pragma once

#include <mlir/IR/IRMapping.h>

#include <set>

#include "passes/tokens/batch.h"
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

  /// `marks` is one of the token finder's values, with a truth value for each of [n, length].
  LiveSet marked(mlir::Value marks, Size length);
  /// The keys that these queries can see. Nothing stands for all, for both.
  std::optional<LiveSet> seen_by(const std::optional<LiveSet>& queries, const MaskSpec& mask_spec,
                                 Size query_length, Size key_length);
  /// The same tokens in samples of `length`, of which the set's are those from `start` on.
  LiveSet shifted(const LiveSet& set, std::int64_t start, Size length);
  /// With a count of its own, which a prediction can raise to all tokens.
  LiveSet independent(LiveSet set);

  /// Of all tokens, in the sample batches.
  double share_of(const LiveSet& set);
  Size length_of(const LiveSet& set) const { return parts_[*set.begin()].length; }
  Size count_of(const LiveSet& set);
  /// In the step function.
  mlir::Value build_places(const LiveSet& set, ir::CallBuilder& writer);
  /// Multiplications at each of the set's tokens.
  void add_work(const LiveSet& set, double work, bool embeds);

  /// Removes the function if no set is used.
  void finish();

 private:
  struct Part {
    mlir::Value marks;
    Size length;
    /// For the keys up to the last of some queries: the marks of those.
    mlir::Value origin;
    /// For a shifted set.
    LiveSet parent;
    std::int64_t start = 0;
  };

  struct Variable {
    Factor count;
    double work = 1;
    bool embeds = false;
  };

  int add(Part part);
  int keys_part(mlir::Value origin, mlir::Value visible, Size length);
  /// Null unless the set is just a shifted one, and so has its parent's count.
  const Part* as_shifted(const LiveSet& set) const;
  Variable& variable_of(const LiveSet& set);
  mlir::Value marks_of(const LiveSet& set);
  static at::Tensor evaluate(mlir::Value value, const Batch& batch,
                             llvm::DenseMap<mlir::Value, at::Tensor>& known);

  mlir::func::FuncOp function_;
  ir::CallBuilder writer_;
  std::vector<Batch> batches_;
  int lengths_;
  llvm::DenseMap<mlir::Value, bool> seen_;
  mlir::IRMapping copies_;
  std::vector<Part> parts_;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, int> key_parts_;
  std::map<LiveSet, mlir::Value> marks_;
  std::map<LiveSet, double> shares_;
  std::map<LiveSet, Variable> variables_;
};

}  // namespace baton::tokens
