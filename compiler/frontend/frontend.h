#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/frontend/loss_settings.h"
#include "compiler/frontend/model.h"

namespace baton {

/// Tells the format from the file's contents.
std::unique_ptr<Model> load_model(const std::filesystem::path& file);

struct TraceRequest {
  /// The arrays of the data. The first axis of each is `n`, and others may be lengths plus a number.
  /// Tracing raises the least of a length to where the model has the graph that it has at the most.
  std::map<std::string, TensorType> arrays;
  std::int64_t batch_size = 1;
  /// A loss to add, which compares an output with the array `target`.
  std::optional<std::string> loss;
  LossSettings loss_settings;
  /// With `loss`, the output that it takes.
  std::optional<std::string> loss_output;
  /// Other than `f32`, the model runs as under `torch.autocast` on `device`.
  DType precision = DType::f32;
  std::string device = "cpu";
  /// Makes even a batch of one sample `n`, if the model computes the same for more. Only then can the passes
  /// tell its tokens apart.
  bool generalizes_one_sample = false;
};

/// Gives a module whose step function returns the model's outputs. Appends what the user should know to
/// `notes`.
mlir::OwningOpRef<mlir::ModuleOp> trace_model(mlir::MLIRContext& context, Model& model, TraceRequest& request,
                                              std::vector<std::string>& notes);

/// The array for each of the model's inputs; empty where the input takes its default.
std::vector<std::string> bind_inputs(const Model& model, const TraceRequest& request);

/// Runs the model, and the requested loss, on the tensors that `array` gives for the data's arrays.
/// Every output has a name: a lone tensor's is `0`.
std::vector<ModelOutput> run_model(Model& model, const TraceRequest& request,
                                   const std::function<at::Tensor(const std::string&)>& array,
                                   RunObserver& observer);

}  // namespace baton
