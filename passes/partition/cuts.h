#pragma once

#include <string>
#include <vector>

#include "passes/partition/blocks.h"

namespace baton {

/// Puts a `baton.cut` before each module in `paths`, or after it for `PATH:end`.
/// `modules` are the paths that the model file knows, which include those that compute nothing.
void mark_named_cuts(mlir::ModuleOp module, const std::vector<std::string>& paths,
                     const std::vector<std::string>& modules);

/// The blocks that follow a `baton.cut`, in increasing order. Throws a UserError if one cannot be made.
std::vector<int> marked_cuts(const Blocks& blocks);

/// Replaces the marks with one before each of `cuts`.
void mark_cuts(const Blocks& blocks, const std::vector<int>& cuts);

/// The path of the module that a block comes from.
std::string module_of(const Blocks& blocks, int block);

/// How deep in the module tree a cut before `block` is: 1 between two children of the root.
int cut_depth(const Blocks& blocks, int block);

/// The modules before which the model can be cut, in the order in which they run.
std::vector<std::string> cuttable_modules(const Blocks& blocks);

/// Such as `conv1 .. layer2.1`, for the blocks from `first` up to but without `end`.
std::string describe_span(const Blocks& blocks, int first, int end);

}  // namespace baton
