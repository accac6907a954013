// RUN: baton-opt %s --baton-separate-samples=totals=true | FileCheck %s

// The root is taken of the whole batch's sum, and each micro-batch reports its share of it.
// CHECK-NOT: baton.coupled
// CHECK: %[[TERM:.*]] = baton.aten sum(
// CHECK: %[[TOTAL:.*]] = baton.total "sum1", %[[TERM]]
// CHECK: %[[WHOLE:.*]] = baton.aten add.Tensor(%[[TOTAL]],
// CHECK: %[[ROOT:.*]] = baton.aten sqrt(%[[WHOLE]])
// CHECK: %[[SHARE:.*]] = baton.aten mul.Tensor(%[[ROOT]],
// CHECK: baton.report "loss", %[[SHARE]]
module attributes {baton.batch_size = 8 : i64} {
  baton.weight @w trained : f32[4]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,4]
    %w = baton.read @w : f32[4]
    %y = baton.aten mul.Tensor(%x, %w) : (f32[n,4], f32[4]) -> f32[n,4]
    %sum = baton.aten sum(%y) : (f32[n,4]) -> f32[]
    %loss = baton.aten sqrt(%sum) : (f32[]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
