#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "compiler/frontend/loss_settings.h"
#include "passes/layout/request.h"
#include "runtime/io/data/options.h"

namespace baton {

/// In the order in which they run.
inline constexpr std::array kCompilerPhases = {"trace",   "loss",       "simplify", "rows",
                                               "tensor",  "positions",  "autodiff", "plan",
                                               "outline", "distribute", "fuse"};

inline constexpr std::int64_t kDefaultBatchSize = 64;

/// The flags of `baton compile`.
struct CompileOptions {
  std::filesystem::path model;
  /// The model as it is in `eval()` mode, for validation.
  std::filesystem::path eval_model;
  /// Why the model cannot be validated, if it cannot.
  std::string no_eval;
  bool trust_export = false;
  /// What the Python package has traced of an optimizer, and its state.
  std::filesystem::path optimizer_trace;
  std::filesystem::path optimizer_state;
  /// Plans no backward pass. With `predicts`, it needs no loss, and offers every output.
  bool forward_only = false;
  bool predicts = false;
  std::filesystem::path data;
  /// Only its lengths count.
  std::filesystem::path validation_data;
  DataOptions reading;
  bool fixed_length = false;
  std::optional<std::int64_t> pad_token;
  /// Each is `ARRAY=N`.
  std::vector<std::string> presence_masks;
  bool keep_tokens = false;
  /// Each is `NAME=TYPE[DIMS]`.
  std::vector<std::string> inputs;
  std::int64_t batch_size = kDefaultBatchSize;
  std::optional<std::string> loss;
  LossSettings loss_settings;
  std::optional<std::string> loss_output;
  std::vector<std::string> freeze;
  QuantizedFormat quantize = QuantizedFormat::none;
  /// Only its headers count: the weights that it holds quantized stay so.
  std::vector<std::string> init_from;

  std::vector<std::string> split_at;
  LayoutRequest layout;
  std::optional<int> devices_per_node;

  std::string device = "cpu";
  DType precision = DType::f32;
  bool no_masters = false;
  std::filesystem::path device_description;
  std::filesystem::path costs;
  bool codegen = true;
  /// On GPUs, both are on unless they say otherwise.
  std::optional<bool> gpu_kernels;
  std::optional<bool> fused_dropout;
  /// By default the best that this machine has.
  std::optional<InstructionSet> cpu;

  bool quiet = false;
  /// The flags as TOML, for the runs to save.
  std::string config;
};

}  // namespace baton
