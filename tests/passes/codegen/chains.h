#pragma once

#include <ATen/ATen.h>

#include <functional>
#include <map>
#include <random>
#include <string>

#include "compiler/ir/dialect.h"

// Chains of operators that kernels are generated for, as programs and as calls of LibTorch.

namespace baton {

using at::Tensor;
/// Of two full tensors, a row of columns and one number for each row.
using Chain =
    std::function<Tensor(const Tensor& a, const Tensor& b, const Tensor& row, const Tensor& column)>;

#define BATON_CHAIN(expression) \
  {#expression,                 \
   [](const Tensor& a, const Tensor& b, const Tensor& row, const Tensor& column) { return expression; }}

const std::map<std::string, Chain>& chains();

struct Kernels {
  bool for_gpu = false;
  bool generated = true;
  InstructionSet instructions = InstructionSet::avx2;
};

/// With one rank, whose one function returns what `body` builds from its arguments.
Program program_of(const std::vector<TensorType>& arguments,
                   const std::function<mlir::Value(mlir::OpBuilder&, mlir::ValueRange)>& body,
                   Kernels kernels);

/// Its function has the chain's four arguments.
Program program_of(const Chain& chain, std::int64_t columns, Kernels kernels, DType dtype = DType::f32);

/// With gaps between its rows if `strided`, and with a few infinities and NaNs if `wild`.
Tensor operand(const TensorType& type, std::int64_t rows, bool strided, bool wild);

/// Runs the program on operands of several kinds and sizes.
void expect_as_libtorch(const Program& program, const Chain& chain, std::mt19937& generator);

}  // namespace baton
