#pragma once

#include "compiler/ir/dialect.h"

namespace baton::ir {

/// On the module: the ranks among which its split values are divided. Without it there is one.
inline constexpr llvm::StringLiteral kTensorParallel = "baton.tensor_parallel";
/// On the module: the replicas over which each layer's experts are sharded. Without it there is one.
inline constexpr llvm::StringLiteral kExpertParallel = "baton.expert_parallel";
/// On the module: the replicas that share their samples, and the chunks that each cuts its part of them into.
inline constexpr llvm::StringLiteral kContextParallel = "baton.context_parallel";
inline constexpr llvm::StringLiteral kSequenceChunks = "baton.sequence_chunks";
/// On a classification loss whose classes are split.
inline constexpr llvm::StringLiteral kSplitClasses = "baton.split_classes";

/// Of the module that `op` is or is in.
int tensor_parallel_of(mlir::Operation* op);
int expert_parallel_of(mlir::Operation* op);
int context_parallel_of(mlir::Operation* op);
int sequence_chunks_of(mlir::Operation* op);
inline int sequence_parts_of(mlir::Operation* op) { return context_parallel_of(op) * sequence_chunks_of(op); }

/// Whole for a null attribute.
Split to_split(mlir::DenseI64ArrayAttr attribute, int parts);
/// Null for a whole tensor.
mlir::DenseI64ArrayAttr to_attribute(mlir::MLIRContext* context, const Split& split);
Split split_of(CollectiveOp collective);
/// `type` is that of the whole tensor, or of a part.
mlir::LogicalResult verify_split(mlir::Operation* op, const Split& split, const TensorType& type,
                                 bool is_part);

mlir::Value build_collective(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef kind,
                             mlir::Value input, const Split& split = {}, MeshAxis over = MeshAxis::tensor);

mlir::Value build_over_context(mlir::OpBuilder& builder, mlir::Location location, llvm::StringRef kind,
                               mlir::Value input, mlir::Type type, int label);
/// Whether it is a collective among the parts of the sequences. It may be null.
bool is_over_context(mlir::Operation* op);

/// Null unless a collective of that kind makes `value`.
CollectiveOp collective_making(mlir::Value value, llvm::StringRef kind);

/// Whether only `baton eval` needs its result.
bool is_only_predicted(mlir::Operation* op);

}  // namespace baton::ir
