#pragma once

#include <llvm/ADT/StringSet.h>

#include "compiler/tracer/interception.h"
#include "compiler/tracer/selections.h"
#include "compiler/tracer/tensor_table.h"
#include "compiler/tracer/widths.h"

namespace baton::tracing {

/// Layers that ran as in `eval()` mode.
struct EvalLayers {
  bool dropout = false;
  bool batch_norm = false;
};

/// While it lives, the ATen calls of this thread become operations at the end of a block. Calls on
/// tensors that depend on data, weights or random numbers compute only shapes.
class Recording : public RunObserver {
 public:
  Recording(mlir::MLIRContext* context, mlir::Block& block, bool lengths_vary = false);
  Recording(const Recording&) = delete;
  ~Recording() override;

  static bool is_active();
  /// Only while one lives.
  static Recording& current();

  /// `weight` must outlive the recording.
  void add_weight(const ModelWeight& weight);
  /// A tensor without contents that stands for `value`.
  at::Tensor stand_in(mlir::Value value);
  at::Tensor input(const std::string& array, const TensorType& type);
  /// The tensor's value, behind a `detach` where autograd would not pass a gradient to it.
  mlir::Value use(const at::Tensor& tensor);
  /// Whether the tensor has contents: it is small, and depends neither on data, weights nor random numbers.
  bool is_known(const at::Tensor& tensor) { return table_.is_known(tensor); }
  /// Makes `tensor` stand for the value of `equal`.
  void identify(const at::Tensor& tensor, const at::Tensor& equal);

  void enter(const Place& place) override;
  void cut() override;
  /// If so, nothing that is recorded may depend on what the lengths happen to be.
  bool lengths_vary() const { return lengths_vary_; }
  const Place& place() const { return place_; }

  void note_idle_dropout() { eval_layers_.dropout = true; }
  void note_frozen_batch_norm() { eval_layers_.batch_norm = true; }
  EvalLayers eval_layers() const { return eval_layers_; }
  /// Where a computation was kept out of autocast.
  const std::set<std::string>& float32_places() const { return float32_places_; }

  Selections selections;

  /// Records a call that has reached the bottom of the dispatcher, and returns its results.
  Stack record(Call call);

 private:
  Stack compute(const Call& call);
  Stack select(const at::Tensor& mask);
  Stack fill(const Call& call, const at::Scalar& number);
  Stack view(const Call& call);
  Stack mutate(const Call& call);
  Stack change_view(const Call& call);
  void assign(const at::Tensor& target, const at::Tensor& source, mlir::Value value);
  void replace_memory(const at::Tensor& target, const at::Tensor& source);
  at::Tensor draw(const RandomRequest& request);
  std::vector<mlir::Value> build(const Form& form, const std::vector<at::Tensor>& results);
  bool carries_gradient(mlir::Value value);
  bool stays_float32(const Call& call);
  bool can_afford_contents(std::int64_t elements);
  static bool is_tracked_by_autograd(const at::Tensor& tensor) {
    return at::GradMode::is_enabled() && tensor.requires_grad();
  }

  Cursor cursor_;
  bool lengths_vary_;
  Place place_;
  TensorTable table_{cursor_};
  llvm::StringSet<> trained_;
  llvm::StringSet<> parameters_;
  llvm::DenseMap<mlir::Value, bool> carries_gradient_;
  Widths widths_;
  std::set<std::string> float32_places_;
  std::int64_t large_known_elements_ = 0;
  std::int64_t streams_ = 0;
  EvalLayers eval_layers_;
  bool had_mkldnn_ = at::globalContext().userEnabledMkldnn();
  Recording* outer_;
  Interception interception_;
  c10::impl::IncludeDispatchKeyGuard key_{c10::DispatchKey::Fake};
  /// Traced tensors carry these keys only as a mark.
  c10::impl::ExcludeDispatchKeyGuard no_python_{c10::python_ks};
};

}  // namespace baton::tracing
