#include "passes/memory/scratch.h"

#include "runtime/program/gpu.h"

namespace baton {

std::int64_t gpu_scratch_bytes(ir::OperatorCall call, std::int64_t samples) {
  const auto type_of = [&](const char* name) -> const TensorType& { return ir::type_of(call.operand(name)); };
  if (mlir::isa<ir::LinearCrossEntropyOp, ir::LinearCrossEntropyBackwardOp>(call)) {
    const TensorType& weight = type_of("weight");
    const std::int64_t scores = type_of("target").elements(samples) * weight.shape[0].fixed;
    const std::int64_t padded = weight.shape[0].fixed % kHeadAlignment == 0 ? 0 : weight.bytes(0);
    if (auto head = mlir::dyn_cast<ir::LinearCrossEntropyOp>(*call); head && head.getKeepsGradient())
      return padded;
    return (std::min(scores, kMostHeadLogits) * bytes_of(weight.dtype)) + padded;
  }
  if (mlir::isa<ir::QuantizedMmOp>(call)) {
    // One decoded matrix.
    return type_of("input").shape[1].at(samples) * ir::shape_of(call.getResult(0))[1].at(samples) *
           bytes_of(type_of("input").dtype);
  }
  if (mlir::isa<ir::FlashAttentionBackwardOp>(call)) {
    // The query's gradient is summed in float32, and grouped keys and values first get one for each query
    // head.
    const TensorType& query = type_of("query");
    const bool is_grouped = type_of("key").shape[1] != query.shape[1];
    // Among sequences of any length, each gets room for a block of queries more.
    constexpr std::int64_t kQueriesOfABlock = 128;
    const std::int64_t spare =
        call.argument("layout")->integer.fixed < 0
            ? 0
            : samples * kQueriesOfABlock * query.shape[1].at(samples) * query.shape[3].at(samples);
    return ((query.elements(samples) + spare) * bytes_of(DType::f32)) +
           (is_grouped ? 2 * query.bytes(samples) : 0);
  }
  if (mlir::isa<ir::BandedAttentionOp, ir::BandedAttentionBackwardOp>(call)) {
    const std::vector<std::int64_t> query = type_of("query").sizes(samples);
    const std::int64_t of_a_sample = query[1] * query[2] * type_of("key").sizes(samples)[2];
    const std::int64_t squares = mlir::isa<ir::BandedAttentionOp>(call) ? 3 : 4;
    return squares * bytes_of(DType::f32) *
           std::min(query[0] * of_a_sample, std::max(of_a_sample, kMostAttentionScores));
  }
  return 0;
}

}  // namespace baton
