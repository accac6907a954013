#pragma once

#include <deque>
#include <unordered_map>

#include "compiler/frontend/model.h"
#include "compiler/tracer/forms.h"

namespace baton::tracing {

/// Where the next operation goes.
struct Cursor {
  mlir::OpBuilder builder;
  mlir::Location location;
};

/// Knows which IR value each tensor holds now. This is where mutation ends: a write makes a new value
/// of the tensor that owns the memory, and its views are taken again when they are next used.
class TensorTable {
 public:
  explicit TensorTable(Cursor& cursor) : cursor_(cursor) {}
  TensorTable(const TensorTable&) = delete;
  ~TensorTable();

  void add_weight(const ModelWeight& weight);
  /// A tensor on new memory. Without `value`, its contents at its first use become a constant.
  void add(const at::Tensor& tensor, mlir::Value value, bool known);
  /// `tensor` has become `view` of `view.operands[0]`, which may be the same object.
  void add_view(const at::Tensor& tensor, const Form& view, mlir::Value value);
  /// Makes `tensor` stand for `value`, which must be equal to what it holds.
  void rebind(const at::Tensor& tensor, mlir::Value value);

  /// Whether the tensor depends neither on data nor on weights nor on random numbers, and so has contents.
  bool is_known(const at::Tensor& tensor);
  mlir::Value value_of(const at::Tensor& tensor);
  /// The value of the tensor that owns the memory of `tensor`.
  mlir::Value owner_value(const at::Tensor& tensor);
  /// `value` is `source` in the shape and element type of `target`.
  void write(const at::Tensor& target, const at::Tensor& source, mlir::Value value);

 private:
  struct Alias;
  struct Memory {
    c10::Storage storage;
    bool known = false;
    /// It was there before the trace, and will be there for the next step.
    bool lasting = false;
    const ModelWeight* weight = nullptr;
    ir::WriteOp last_write;
    int version = 0;
    std::vector<Alias*> aliases;
  };
  struct Alias {
    at::Tensor tensor;
    mlir::Type type;
    Memory* memory = nullptr;
    Alias* parent = nullptr;
    Form view;
    mlir::Value value;
    int version = 0;
  };

  Alias& add_alias(const at::Tensor& tensor, Memory& memory);
  Alias& find(const at::Tensor& tensor);
  mlir::Value value_of(Alias& alias);
  mlir::Value snapshot(const at::Tensor& tensor);

  Cursor& cursor_;
  std::deque<Alias> aliases_;
  std::unordered_map<const c10::StorageImpl*, Memory> memories_;
  std::unordered_map<const c10::TensorImpl*, Alias*> alias_of_;
};

/// Sizes as a traced file computes them. Their values are folded, so that no size arithmetic is left.
bool is_single_integer(const at::Tensor& tensor);

Argument to_argument(const at::Scalar& number);

}  // namespace baton::tracing
