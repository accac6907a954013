#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "passes/layout/search.h"
#include "passes/samples/separate_samples.h"
#include "passes/tokens/batch.h"

namespace baton {

/// All that a pass can be told.
struct PassOptions {
  std::vector<std::string> freeze;
  std::optional<std::string> loss_output;
  bool forward_only = false;
  /// As for `find_loss`.
  bool predicts = false;
  Cutting cutting = Cutting::if_cheap;
  bool masters = true;
  QuantizedFormat quantize = QuantizedFormat::none;
  /// Of the weights that `--init-from` holds quantized.
  std::map<std::string, Quantization> stored_quantizations;
  bool drops_tokens = true;
  bool is_for_gpu = false;
  bool generates_kernels = false;
  bool fused_dropout = false;
  /// Null without data.
  std::function<std::vector<tokens::Batch>()> sample_batches;
  /// From 64 MiB of float32 logits for one sample on, keeping them costs more than making them again.
  std::int64_t least_fused_scores = 1 << 24;
  std::vector<std::string> split_at;
  /// All of the model's, also those without operations.
  std::vector<std::string> modules;
  LayoutRequest layout;
  CostModel costs{.device = default_description("cpu")};
};

/// Takes a traced module through the passes, and keeps what they find.
struct PassPipeline {
  /// Runs the passes of one of the compiler's phases.
  void run_phase(std::string_view phase);
  /// `name` is as `baton-opt` has it, without `baton-`.
  void run_pass(std::string_view name);
  /// Takes a copy of `unsplit` through differentiation.
  mlir::OwningOpRef<mlir::ModuleOp> again_with(const Degrees& degrees,
                                               std::optional<int> expert_parallel) const;
  /// For the search. Null without `unsplit`.
  Splitting splitting() const;

  /// Is changed in place.
  mlir::ModuleOp module;
  PassOptions options;

  /// The weights that `freeze` matched.
  std::set<std::string> frozen;
  /// The metrics that are no longer reported.
  std::vector<std::string> unlogged;
  /// Which tokens are computed, and why.
  std::vector<std::string> token_notes;
  /// The module as it was before its tensors were split, if the search may want to split them, or costs were
  /// measured on it.
  mlir::OwningOpRef<mlir::ModuleOp> unsplit;
  /// The plan's. The later passes follow its arrangement.
  Layout layout;
};

}  // namespace baton
