#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/program/program.h"

namespace baton {

/// Where in the user's model an operation comes from.
struct Place {
  /// As `named_modules()` writes it; empty for the root.
  std::string module;
  /// Empty, and `line` 0, where the model file does not say.
  std::string file;
  int line = 0;
};

/// What a file says about an axis of any size.
struct OpenAxis {
  /// Axes with the same one have the same size. Empty where that is not known.
  std::string symbol;
  std::int64_t least = 1;
  std::optional<std::int64_t> most;
};

struct ModelInput {
  std::string name;
  /// What the file declares, where it does. -1 is an axis of any size.
  std::optional<c10::ScalarType> dtype;
  std::optional<std::vector<std::int64_t>> sizes;
  /// The model has a default for it, which an undefined tensor selects.
  bool optional = false;
  std::map<std::size_t, OpenAxis> open_axes;
};

/// One tensor of the model's state.
struct ModelWeight {
  /// The `state_dict` name.
  std::string name;
  std::vector<std::string> aliases;
  /// The very tensor that `run` computes with, on a storage of its own.
  /// It requires a gradient if `role` is `trained`.
  at::Tensor value;
  /// `constant` is a tensor that is not part of the `state_dict`.
  WeightRole role = WeightRole::trained;
  /// Why it has that role, where the format leaves the decision to Baton.
  std::string reason;
  /// It was on the meta device, and `value` has no contents.
  bool is_meta = false;

  /// Other constants become part of the graph.
  bool is_declared() const { return role != WeightRole::constant || is_meta; }
};

struct ModelOutput {
  /// The keys and positions that lead to it, joined by dots: `loss`, `1.0`. Empty for a lone tensor.
  std::string name;
  at::Tensor value;
};

/// Is told what a running model does besides calling ATen.
class RunObserver {
 public:
  virtual ~RunObserver() = default;
  /// The calls that follow come from `place`.
  virtual void enter(const Place& place) {}
  /// The model asks for a pipeline cut here.
  virtual void cut() {}
};

/// A model file, as an interpreter that executes it by calling ATen.
///
/// Under the tracer, tensors that depend on inputs, weights or random numbers have shapes but no contents,
/// and reading those throws. All other tensors are ordinary ones.
class Model {
 public:
  virtual ~Model() = default;

  virtual const std::vector<ModelInput>& inputs() const = 0;
  virtual const std::vector<ModelWeight>& weights() const = 0;
  /// The paths of all modules but the root.
  virtual std::vector<std::string> modules() const = 0;
  /// Lines for the user, such as that a weight cannot be saved under its own name.
  virtual std::vector<std::string> notes() const { return {}; }
  /// In words, where an `autograd.Function` ran. The file holds its forward, and not its backward.
  virtual std::vector<std::string> lost_backwards() const { return {}; }
  /// The buffers that `forward` changes, where the file says so and leaves the change out.
  virtual std::vector<std::string> lost_updates() const { return {}; }
  /// What the export assumed, as Python expressions in terms such as `x.size(1)`. A comment gives the line.
  virtual std::vector<std::string> guards() const { return {}; }
  /// The file's own expressions for the sizes in the graph, where its inputs have these shapes.
  virtual std::vector<Size> sizes(const std::vector<std::vector<Size>>& /*shapes*/) const { return {}; }
  /// Whether the last `run` passed code of the model's own that asks for `self.training`.
  virtual bool has_eval_code() const { return false; }
  /// As `Module.eval()`, in a file that holds both modes.
  virtual void eval() {}

  /// Runs the forward pass, and returns the tensors among its outputs. Buffers are updated in place.
  /// It is called many times, at several sample counts.
  virtual std::vector<ModelOutput> run(const std::vector<at::Tensor>& inputs, RunObserver& observer) = 0;
};

}  // namespace baton
