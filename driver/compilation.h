#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/emit/emit.h"
#include "compiler/frontend/frontend.h"
#include "driver/inspect/summary.h"
#include "driver/options.h"
#include "driver/phase_display.h"
#include "passes/pipeline/pipeline.h"
#include "runtime/io/data/dataset.h"

namespace baton {

/// A model on its way through `kCompilerPhases`.
class Compilation {
 public:
  /// Opens the files that the options name. `options` must outlive it.
  explicit Compilation(const CompileOptions& options);

  /// Runs the phases that are still due, up to and with `phase`, and verifies the IR after each.
  void run_through(std::string_view phase);

  /// Runs all phases, and proves that the ranks' programs cannot block each other.
  Emitted finish();

  /// For what a command does besides the phases.
  PhaseDisplay& display() { return display_; }
  mlir::ModuleOp module() const { return *module_; }
  Model& model() const { return *model_; }
  const std::optional<Dataset>& data() const { return data_; }
  const TraceRequest& trace_request() const { return trace_; }
  const CostModel& costs() const { return pipeline_.options.costs; }
  Splitting splitting() const { return pipeline_.splitting(); }
  /// The weights that `--freeze` matched.
  const std::set<std::string>& frozen() const { return pipeline_.frozen; }
  /// Complete after `finish`.
  const Summary& summary() const { return summary_; }
  const std::string& kernel_listing() const { return kernel_listing_; }
  const CompileOptions& options() const { return options_; }

  /// Gives the initial contents of each weight of `emitted`, which must outlive the result.
  std::function<at::Tensor(const Weight&)> contents(const Emitted& emitted) const;

 private:
  void run_phase(std::string_view phase);
  void trace();
  /// Some batches of the data, for the passes to see what it is usually like.
  std::vector<tokens::Batch> sample_batches() const;
  void find_quantized_weights();
  void match_cost_table();

  const CompileOptions& options_;
  PhaseDisplay display_;
  std::optional<Dataset> data_;
  TraceRequest trace_;
  /// The weights behind each presence mask.
  std::map<std::string, std::set<std::string>> gated_;
  std::unique_ptr<Model> model_;
  mlir::MLIRContext context_{mlir::MLIRContext::Threading::DISABLED};
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  std::size_t phases_done_ = 0;
  PassPipeline pipeline_;
  Summary summary_;
  std::string kernel_listing_;
};

/// Throws a UserError for a flag that needs --device cuda.
void check_gpu_settings(const CompileOptions& options);

}  // namespace baton
