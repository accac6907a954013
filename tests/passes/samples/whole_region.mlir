// RUN: baton-opt %s --baton-separate-samples | FileCheck %s

// Each micro-batch hands in its part of the sum, and the root is taken of the whole.
// CHECK-NOT: baton.coupled
// CHECK-LABEL: func.func @model$step
// CHECK: %[[TERM:.*]] = baton.aten sum(
// CHECK: baton.gather "value0", %[[TERM]]
// CHECK-LABEL: func.func @model$whole
// CHECK-SAME: baton.meeting = "sqrt {{.*}} is not linear in a sum over the samples"
// CHECK: %[[TOTAL:.*]] = baton.gathered "value0"
// CHECK: %[[ROOT:.*]] = baton.aten sqrt(%[[TOTAL]])
// CHECK: baton.report "loss", %[[ROOT]]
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
