#include "passes/tensor/vocabulary.h"

#include <ATen/ATen.h>

#include "compiler/ir/arguments.h"
#include "compiler/ir/build.h"
#include "compiler/ir/mesh.h"
#include "compiler/tracer/fragment.h"

namespace baton::tensor {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Builds at a call's place.
struct Writer {
  mlir::OpBuilder& builder;
  mlir::Location location;

  mlir::Value trace(mlir::ValueRange operands, const std::function<at::Tensor(const Tensors&)>& code) const {
    const auto one_result = [&](const Tensors& tensors, const Extent& /*extent*/) {
      return Tensors{code(tensors)};
    };
    return tracing::Fragment::trace(builder.getContext(), operands.getTypes(), one_result)
        .value()
        .insert(builder, location, operands)[0];
  }

  mlir::Value detach(mlir::Value value) const {
    return ir::build_call(builder, location, "detach", {ir::operand(0)}, value, value.getType()).getResult(0);
  }

  mlir::Value collective(llvm::StringRef kind, mlir::Value value, const Split& split = {}) const {
    return ir::build_collective(builder, location, kind, value, split);
  }

  mlir::Value own_indices(mlir::Value indices, const Split& split, const Argument* ignored = nullptr) const {
    return builder.create<ir::OwnIndicesOp>(
        location, ir::ValueType::get(builder.getContext(), ir::type_of(indices).as(DType::i64)), indices,
        builder.getI64IntegerAttr(split.period()),
        ignored != nullptr ? builder.getI64IntegerAttr(ignored->integer.fixed) : nullptr);
  }
};

}  // namespace

mlir::Value split_lookup(mlir::OpBuilder& builder, ir::OperatorCall embedding, const Split& split) {
  const Writer write{builder, embedding.getLoc()};
  const mlir::Value indices = embedding.operand("indices");
  const mlir::Value own = write.own_indices(indices, split);
  mlir::Value rows = write.trace({embedding.operand("weight"), own},
                                 [](const Tensors& in) { return at::embedding(in[0], in[1].clamp_min(0)); });
  if (const std::int64_t padding = embedding.argument("padding_idx")->integer.fixed; padding >= 0) {
    rows = write.trace({indices, write.detach(rows), rows}, [&](const Tensors& in) {
      return at::where(in[0].eq(padding).unsqueeze(-1), in[1], in[2]);
    });
  }
  return write.collective("all_reduce", write.trace({rows, own}, [](const Tensors& in) {
    return in[0].masked_fill(in[1].lt(0).unsqueeze(-1), 0);
  }));
}

mlir::Value split_log_softmax(mlir::OpBuilder& builder, ir::OperatorCall call, const Split& split) {
  const Writer write{builder, call.getLoc()};
  const std::int64_t axis = split.axis;
  mlir::Value scores = call.getOperand(0);
  if (is_half(ir::type_of(scores).dtype))
    scores = ir::build_convert(builder, call.getLoc(), scores, DType::f32);
  if (split.is_padded()) {
    std::vector<Size> shape(ir::rank_of(scores), {.fixed = 1});
    shape[axis].fixed = split.period();
    const mlir::Value is_real = write.collective(
        "part", ir::build_full(builder, call.getLoc(), {DType::boolean, shape}, ir::flag(true)), split);
    scores = write.trace({scores, is_real},
                         [](const Tensors& in) { return in[0].masked_fill(in[1].logical_not(), -INFINITY); });
  }
  const auto maximum = [&](const Tensors& in) { return in[0].amax(axis, true); };
  const mlir::Value maxima = write.collective("all_gather", write.trace(write.detach(scores), maximum),
                                              {axis, {split.parts}, split.parts});
  const mlir::Value centred =
      write.trace({scores, write.trace(maxima, maximum)}, [](const Tensors& in) { return in[0] - in[1]; });
  const mlir::Value sum = write.collective(
      "all_reduce", write.trace(centred, [&](const Tensors& in) { return in[0].exp().sum(axis, true); }));
  const mlir::Value result = write.trace({centred, write.collective("enter", sum)},
                                         [](const Tensors& in) { return in[0] - in[1].log(); });
  return ir::build_convert(builder, call.getLoc(), result, ir::type_of(call.getResult(0)).dtype);
}

mlir::Value split_class_loss(mlir::OpBuilder& builder, ir::OperatorCall loss, const Split& split) {
  const Writer write{builder, loss.getLoc()};
  const mlir::Value labels = write.own_indices(loss.operand("target"), split, loss.argument("ignore_index"));
  auto own = mlir::cast<ir::OperatorCall>(builder.clone(*loss));
  own.setOperand(1, labels);
  own.set_argument("ignore_index", ir::integer(-1));
  own->setAttr(ir::kSplitClasses, builder.getUnitAttr());
  return write.collective("all_reduce", own.getResult(0));
}

}  // namespace baton::tensor
