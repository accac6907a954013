#pragma once

#include "compiler/ir/dialect.h"

namespace baton {

/// Whether a batch norm of `input` takes its statistics over the samples. Instance norm has the samples among
/// its channels, and so keeps them apart.
bool has_statistics_over_samples(mlir::Value input);

/// Makes each batch norm, and its derivative, use the samples of all replicas: local sums, an all-reduce, and
/// then the rest. Each replica must have one micro-batch.
void share_statistics(mlir::ModuleOp module);

}  // namespace baton
