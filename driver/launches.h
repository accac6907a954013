#pragma once

#include <string>
#include <vector>

#include "compiler/ir/dialect.h"
#include "driver/inspect/summary.h"

namespace baton {

struct Launch {
  std::string function;
  std::string what;
  std::string place;
  int kernels = 1;
  /// What it reads and writes: each operand and result once, without what a view repeats.
  std::int64_t bytes = 0;
  /// The floating-point operations of its matmuls, apart from attention's.
  std::int64_t flops = 0;
};

/// What one micro-batch's forward and backward launch on GPUs, with the copies that strides force. An
/// operator of LibTorch counts as one kernel, apart from flash attention.
std::vector<Launch> launches_of(mlir::ModuleOp module, const Program& program);

void summarise_launches(const std::vector<Launch>& launches, int microbatches, Summary& summary);
std::string launches_text(const std::vector<Launch>& launches);

}  // namespace baton
