// RUN: baton-opt %s --baton-separate-samples | FileCheck %s

// A mean becomes a sum, over a count that is taken from the whole batch.
// CHECK-LABEL: func.func @model$step(%arg0: !baton.tensor<i64[]>)
// CHECK: %[[SUM:.*]] = baton.aten sum(
// CHECK: baton.aten div.Tensor(%[[SUM]], %arg0)
// CHECK-LABEL: func.func @model$prepare
// CHECK: baton.aten full([], 4n, i64)
module attributes {baton.batch_size = 8 : i64} {
  baton.weight @w trained : f32[4]
  func.func @model$step() {
    %x = baton.input "x" : f32[n,4]
    %w = baton.read @w : f32[4]
    %y = baton.aten mul.Tensor(%x, %w) : (f32[n,4], f32[4]) -> f32[n,4]
    %loss = baton.aten mean(%y) : (f32[n,4]) -> f32[]
    baton.report "loss", %loss : f32[]
    return
  }
}
