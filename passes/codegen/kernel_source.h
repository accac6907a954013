#pragma once

#include <cstdint>
#include <vector>

#include "compiler/ir/dialect.h"
#include "compiler/operators/expression.h"
#include "runtime/program/quantization.h"

namespace baton::codegen {

/// What a GPU's kernel computes.
struct KernelSource {
  struct Operand {
    DType dtype = DType::f32;
    bool has_columns = false;
    /// Where it is read at other columns than those of the domain: how many it has.
    std::int64_t width = 0;
    /// Where each of its rows is a packed group.
    Quantization quantization;
  };

  operators::Expression expression;
  /// The inputs, and then one output for each of `results`.
  std::vector<Operand> operands;
  std::vector<int> results;
  int axes = 0;
  Size columns;
  int lanes = 1;

  operators::Term read(DType dtype, bool has_columns);
  /// What a row's group decodes to.
  operators::Term read_packed(const Quantization& quantization);
  /// Rounds it to that type.
  void write(operators::Term term, DType dtype, bool has_columns);
};

/// Its operands are the fusion's inputs, those of each random number, and the fusion's outputs.
KernelSource source_of(ir::FusionOp fusion);

}  // namespace baton::codegen
